"""The models' keywords, and parts of the user's own."""

import inspect
import pydoc
import re
from dataclasses import fields

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from memmods import DNRI, NRI, MemDNRI, fit, load, save
from memmods.graph import AbsoluteFrame, RelativeFrame, at_senders
from memmods.models import Decoder, FCGraph, Loss, Objective, Options, Prediction, SingleLSTM
from memmods.models.recipes import RECIPES
from memmods.training import PaperPolicy
from tests.models.kinds import KINDS, PAPER, POOLS, SMALL, stirred, walks

MODELS = [NRI, DNRI, MemDNRI, FCGraph]


class Pull(Decoder):
    def __init__(self, frame):
        super().__init__()
        self.linear = nn.Linear(frame.node_size, frame.change_size)

    def forward(self, scene, edges, state):
        pulls = edges.weights[..., 1:] * at_senders(self.linear(scene.nodes))
        return Prediction(0.1 * pulls.sum(3).unsqueeze(-2)), None


class Absolute(Objective):
    def forward(self, frame, output, target):
        error = (output.prediction.change - target.change).abs().sum(-1)[target.known].mean()
        return Loss(error, error, 0 * error)


@pytest.mark.parametrize("model", MODELS)
def test_help_shows_and_describes_every_keyword(model):
    parameters, shown = inspect.signature(model).parameters, pydoc.plaintext.document(model)
    assert all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values())
    for name in [*Options.__annotations__, "device", "dtype"]:
        assert name in parameters and re.search(rf"\|\s+{name}: \S", shown)


@pytest.mark.parametrize("model", MODELS)
def test_the_defaults_of_the_signature_build_the_default_model(model):
    arguments = inspect.signature(model).bind(4)
    arguments.apply_defaults()
    assert model(**arguments.arguments).keywords() == model(4).keywords()


@pytest.mark.parametrize("recipe", RECIPES.values())
def test_each_option_of_a_recipe_is_described_with_its_default(recipe):
    for field in fields(recipe)[2:]:  # after features and edge_types
        described = re.search(rf"{field.name}: (.*?)\n {{4}}\w+:", inspect.getdoc(Options), re.S)[1]
        assert not field.default or str(field.default) in described


def test_the_models_are_siblings():
    assert {model.__base__.__name__ for model in MODELS} == {"RelationalModel"}


@pytest.mark.parametrize("model", [*MODELS, SingleLSTM])
def test_device_and_dtype_reach_every_tensor(model):
    built = model(4, hidden_size=8, device="meta", dtype=torch.float64)
    tensors = [*built.parameters(), *built.buffers()]
    assert all(tensor.is_meta for tensor in tensors)
    assert {tensor.dtype for tensor in tensors if tensor.is_floating_point()} == {torch.float64}


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_decoder_of_ones_own_trains_forecasts_and_loads(recipe, tmp_path):
    frame = AbsoluteFrame(4) if recipe == "paper" else RelativeFrame(4, True)
    options = {"recipe": recipe, "entity_memory": False, **SMALL, **POOLS}
    model, x = MemDNRI(4, decoder=Pull(frame), **options), walks(batch=4).float()
    before = model.decoder.linear.weight.clone()
    fit(model, x, x, steps=3, progress=False)
    assert not torch.equal(model.decoder.linear.weight, before)
    assert model.forecast(x, 3, samples=2).trajectory.isfinite().all()
    save(model, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="decoder=Pull"):
        load(tmp_path / "model.pt")
    loaded = load(tmp_path / "model.pt", decoder=Pull(frame))
    assert_close(loaded.forecast(x, 3), model.forecast(x, 3))


def test_an_objective_of_ones_own_is_the_loss():
    x = walks()
    model = stirred(FCGraph(4, objective=Absolute(), **PAPER), x)
    steps = torch.cat([model.forecast(x[:, :t], 1).trajectory for t in range(1, 14)], 1)
    assert_close(model(x).loss, ((steps - x[:, 1:]) / model.frame.scale).abs().sum(-1).mean())


def test_a_policy_of_ones_own_takes_the_steps():
    class Descent(PaperPolicy):
        def optimisers(self, model, schedule):
            return [torch.optim.SGD(model.parameters())]

        def rate(self, step, schedule):
            return 0.25

        def validation(self, model, valid, schedule):
            return iter([2, 1]).__next__

    model, x = stirred(KINDS["dnri"]()).train(), walks(batch=1)
    weight = model.decoder.drive.linear.weight
    expected = weight - 0.25 * torch.autograd.grad(model(x).loss, weight)[0]
    fit(model, x, x, steps=1, policy=Descent(), progress=False)
    assert_close(weight, expected)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"decoder": nn.Identity()}, TypeError, "subclass Decoder"),
        ({"objective": nn.MSELoss()}, TypeError, "subclass Objective"),
        ({"frame": AbsoluteFrame(4)}, TypeError, "RelativeFrame under this recipe"),
        ({"decoder": Pull(RelativeFrame(4, True))}, ValueError, "entity_memory=False"),
        ({"hidden_sise": 3}, TypeError, "no option 'hidden_sise'"),
        ({"entity_pool": (0, -1)}, ValueError, "entity_pool of at least 1"),
    ],
)
def test_a_part_that_cannot_serve_is_named(options, error, words):
    with pytest.raises(error, match=words):
        MemDNRI(4, **options)


@pytest.mark.parametrize("kind", ["memdnri", "paper memdnri"])
def test_a_trace_holds_the_weights_that_the_relation_memory_used(kind):
    model, x, seen = stirred(KINDS[kind]()), walks(), []
    mask = torch.rand(x.shape[:3]) > 0.2
    model.source.recurrence.register_forward_hook(lambda _, __, result: seen.append(result[1]))
    trace = model.trace(x, mask)
    pairs = [
        (sender, receiver) for receiver in range(3) for sender in range(3) if sender != receiver
    ]
    present = torch.stack([mask[..., s] & mask[..., r] for s, r in pairs], -1)
    assert torch.equal(trace.read.sum((3, 4)) > 0, present)
    step = int(trace.write[:, 1:].flatten(2).sum((0, 2)).argmax()) + 1
    for t in step - 1, step:
        model.relations(x[:, : t + 1], mask[:, : t + 1])
    before, after = seen
    assert_close(trace.read[:, step][present[:, step]], after.read_weights[present[:, step]])
    rule, memory = model.source.recurrence.addressing, model.source.recurrence
    by_slot = trace.write[:, step].mT
    if kind == "memdnri":  # a write replaces a whole slot
        assert by_slot.any() and torch.equal(by_slot.any(-1), (after.pool != before.pool).any(-1))
        return
    heads = rule.split(memory.heads(after.hidden), memory.slot_size, 1)  # Eq 12 and 13
    erased, added = by_slot @ heads["erase"].sigmoid(), by_slot @ heads["add"]
    assert_close(after.pool, before.pool * (1 - erased) + added)


def test_a_model_without_the_relation_memory_has_no_trace():
    with pytest.raises(TypeError, match="no relation memory"):
        KINDS["entmem"]().trace(walks())
