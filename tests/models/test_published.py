"""The paper recipe against outputs of the public dNRI code."""

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

from memmods import DNRI, NRI
from memmods.models import Edges, Output, Target
from memmods.models.recipes.paper import PaperELBO
from tests.models.kinds import PAPER, walks

PAIRS = [(s, r) for s in range(4) for r in range(4) if s != r]
OURS = [PAIRS.index((s, r)) for r in range(4) for s in range(4) if s != r]


def by_receiver(edges):
    return edges[:, :, OURS].unflatten(2, (4, 3))


def translated(theirs, decoder):
    weights = {}

    def take(ours, name):
        for key, value in theirs.items():
            if key.startswith(f"weights.{name}."):
                weights[ours + key.removeprefix(f"weights.{name}")] = value

    for number, stage in enumerate(["node1", "edge1", "node2", "edge2"], 1):
        take(f"source.encoder.{stage}", f"encoder.mlp{number}.model.0")
        take(f"source.encoder.{stage}_tail.1", f"encoder.mlp{number}.model.3")
        take(f"source.encoder.{stage}_tail.3", f"encoder.mlp{number}.bn")
    take("source.recurrence.lstm", "encoder.forward_rnn")
    take("source.reverse.lstm", "encoder.reverse_rnn")
    take("source.prior_head", "encoder.prior_fc_out")
    take("source.posterior_head", "encoder.encoder_fc_out")
    for number in range(3):
        take(f"decoder.output.{2 * number}", f"decoder.out_fc{number + 1}")
    for kind in range(2):
        take(f"decoder.messages.first.{kind}", f"decoder.msg_fc1.{kind + 1}")
        take(f"decoder.messages.second.{kind}", f"decoder.msg_fc2.{kind + 1}")
        key = f"decoder.messages.first.{kind}.weight"
        weights[key] = torch.cat(weights[key].chunk(2, 1)[::-1], 1)  # theirs is receiver first
    if decoder == "recurrent":
        for ours, name, gates in [
            ("from_messages.weight", "hidden_{}.weight", "rih"),
            ("from_input.weight", "input_{}.weight", "rin"),
            ("from_input.bias", "input_{}.bias", "rin"),
        ]:
            parts = [theirs["weights.decoder." + name.format(gate)] for gate in gates]
            weights["decoder.recurrence." + ours] = torch.cat(parts)
    return weights


@pytest.mark.parametrize("gradients", [True, False], ids=["dense", "sparse"])
@pytest.mark.parametrize("decoder", ["recurrent", "mlp"])
def test_dnri_matches_the_public_code(shared, decoder, gradients):
    fixture = load_file(shared / "fixtures" / f"dnri_{decoder}_decoder.safetensors")
    sizes = {"hidden_size": 10, "edge_size": 12, "relation_size": 6}
    model = DNRI(4, 3, recipe="paper", decoder=decoder, **sizes).eval()
    for head in (model.source.prior_head, model.source.posterior_head):  # 8 wide in the fixture
        head[0] = torch.nn.Linear(head[0].in_features, 8)
        head[2], head[4] = torch.nn.Linear(8, 8), torch.nn.Linear(8, 3)
    missing, unexpected = model.load_state_dict(translated(fixture, decoder), strict=False)
    assert not unexpected
    assert set(missing) == {"_extra_state", "frame.centre", "frame.scale"}
    model.elbo.relation_weights = lambda posterior: (posterior / 0.5).softmax(-1)
    x, close = fixture["x"], {"atol": 1e-5, "rtol": 1e-5}

    with torch.set_grad_enabled(gradients):
        scene, _ = model.frame.observe(x[:, :-1], None, None)
        prior, posterior, _ = model.source(scene, None)
        weights = by_receiver(fixture["edges"])
        prediction, _ = model.decoder(scene, Edges(weights, weights, None), None)
        losses = [model(row[None]) for row in x]
    assert_close(prior.logits, by_receiver(fixture["prior_logits"]), **close)
    assert_close(posterior, by_receiver(fixture["posterior_logits"]), **close)
    assert_close(x[:, :-1] + prediction.change[..., 0, :], fixture["predictions"], **close)
    assert_close(torch.stack([loss.nll for loss in losses]), fixture["nll"], **close)
    assert_close(torch.stack([loss.kl for loss in losses]), fixture["kl"], **close)
    senders, receivers = zip(*PAIRS, strict=True)
    relations = model.relations(x[:, :-1])[:, :, senders, receivers]
    assert_close(relations, fixture["prior_logits"].softmax(-1), **close)


def test_half_of_the_sparse_kl_is_the_mean_posteriors():
    model = DNRI(4, recipe="paper", hidden_size=4, edge_size=4)
    scene, _ = model.frame.observe(torch.zeros(1, 1, 2, 4), None, None)
    posterior = torch.tensor([[0.2, 0.8], [0.6, 0.4]]).log().view(1, 1, 2, 1, 2)
    prediction, _ = model.decoder(scene, Edges(posterior.exp(), posterior.exp(), None), None)
    target = Target(prediction.change, torch.ones(1, 1, 2, 1, dtype=torch.bool))
    run = Output(scene, prediction, posterior, posterior)
    kl = PaperELBO(torch.tensor([0.9, 0.1]))(model.frame, run, target).kl
    expected = 0.4 * torch.tensor(0.4 / 0.9).log() + 0.6 * torch.tensor(0.6 / 0.1).log()
    assert_close(kl, expected / 2)


def test_training_relations_are_samples_of_eq_2():
    objective, logits = DNRI(4, 3, **PAPER).elbo, torch.randn(50, 3)
    torch.manual_seed(1)
    gumbel = -torch.empty_like(logits).exponential_().log()
    torch.manual_seed(1)
    assert_close(objective.relation_weights(logits), ((logits + gumbel) / 0.5).softmax(-1))


def test_in_evaluation_they_are_one_hot_and_as_frequent_as_the_posterior_says():
    posterior = torch.tensor([0.6, 0.3, 0.1])
    weights = DNRI(4, 3, **PAPER).elbo.eval().relation_weights(posterior.log().expand(20_000, 3))
    assert_close(weights.amax(-1), torch.ones(20_000))
    assert_close(weights.mean(0), posterior, atol=0.01, rtol=0)


def test_the_decoder_is_trained_on_those_samples_and_nri_on_one_per_window():
    x, given = walks().float(), []
    for model in DNRI(4, **PAPER), NRI(4, **PAPER):
        model.decoder.register_forward_pre_hook(lambda _, inputs: given.append(inputs[1].weights))
        for _ in range(2):
            model(x[:, :6])
    dynamic, dynamic_again, static, static_again = given
    assert not torch.allclose(dynamic, dynamic_again) and not torch.allclose(static, static_again)
    assert dynamic.diff(dim=1).any() and not static.diff(dim=1).any()
