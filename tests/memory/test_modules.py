"""A layer computes what its modules say, whatever has been done to them."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune

from memmods import PerEntityMemory
from memmods.memory import pieces
from tests.memory.cases import assert_same, each_kind, gradients, small

LINEAR = ["heads", "controller.input", "controller.read", "controller.recurrent", "merge.0"]


class Adapter(nn.Module):
    """Wraps a linear layer as LoRA does, and shows that layer's weights as its own."""

    def __init__(self, base):
        super().__init__()
        self.base, self.extra = base, nn.Linear(base.in_features, base.out_features, bias=False)

    weight = property(lambda self: self.base.weight)
    bias = property(lambda self: self.base.bias)

    def forward(self, x):
        return self.base(x) + self.extra(x)


def change(layer, name, how):
    """Change the named module, and return the weight that a plain one would need to equal it."""
    module = layer.get_submodule(name)
    weight, forward = module.weight.detach().clone(), module.forward
    match how:
        case "hook":
            module.register_forward_hook(lambda _, x, y: y + x[0] @ weight.T)
        case "pre-hook":
            module.register_forward_pre_hook(lambda _, x: 2 * x[0])
        case "patched":
            module.forward = lambda x: forward(2 * x)
        case "pruned":
            prune.l1_unstructured(module, "weight", 0.5)
            return module.weight.detach()
        case "parametrised":
            parametrizations.weight_norm(module).parametrizations.weight.original0.data *= 2
        case "adapter":
            layer.set_submodule(name, adapter := Adapter(module))
            return weight + adapter.extra.weight.detach()
    return 2 * weight


@each_kind
@settings(max_examples=40)
@given(
    name=st.sampled_from(LINEAR),
    how=st.sampled_from(["hook", "pre-hook", "patched", "pruned", "parametrised", "adapter"]),
    controller=st.sampled_from(["lstm", "gru"]),
    resets=st.booleans(),
)
def test_a_changed_module_equals_a_plain_one_with_that_weight(kind, name, how, controller, resets):
    torch.manual_seed(0)
    layer, x = small(kind, controller=controller), torch.randn(2, 4, 3, 3, requires_grad=True)
    plain, reset = copy.deepcopy(layer), torch.eye(2, 4).flip(1).bool() if resets else None
    plain.get_submodule(name).weight.data = change(layer, name, how)
    expected, _ = plain(x, reset=reset)
    d_expected = gradients([expected], [x])
    for _ in range(2):  # a pruned weight is made anew for each backward pass
        y, _ = layer(x, reset=reset)
        d_x, *d_weights = gradients([y], [x, *layer.get_submodule(name).parameters()])
        assert_same((y, (d_x,)), (expected, d_expected))
        assert all(gradient.any() for gradient in d_weights)


@pytest.mark.parametrize("name", [*LINEAR, "controller", "addressing", "merge"])
@pytest.mark.parametrize("scope", ["module", "global", "backward"])
def test_every_kind_of_hook_is_called(name, scope):
    layer, called = small(PerEntityMemory), []
    register = {
        "module": layer.get_submodule(name).register_forward_hook,
        "global": nn.modules.module.register_module_forward_hook,
        "backward": layer.get_submodule(name).register_full_backward_hook,
    }[scope]
    with register(lambda module, *_: called.append(module)):
        layer(torch.randn(2, 3, 3, requires_grad=True))[0].sum().backward()
    assert layer.get_submodule(name) in called


@each_kind
def test_peft_trains_adapters_on_every_linear_layer(kind):
    import peft

    layer, x = small(kind), torch.randn(2, 4, 3, 3)
    config = peft.LoraConfig(r=2, target_modules=LINEAR, init_lora_weights=False)
    adapted = peft.get_peft_model(layer, config)
    y, _ = adapted(x)
    trained = [weight for weight in adapted.parameters() if weight.requires_grad]
    assert len(trained) == 2 * len(LINEAR) and all(d.any() for d in gradients([y], trained))
    assert_same(y, adapted.merge_and_unload()(x)[0])


def test_a_recomputed_chunk_repeats_the_dropout_of_a_hook(monkeypatch):
    monkeypatch.setattr(pieces, "TRAINING_BUDGET", 1)
    monkeypatch.setattr(pieces, "PIECE_BUDGET", 1)
    layer, x = small(PerEntityMemory).double(), torch.randn(1, 6, 3).double().requires_grad_()
    layer.heads.register_forward_pre_hook(lambda _, x: nn.functional.dropout(x[0]))
    assert torch.autograd.gradcheck(lambda x: (torch.manual_seed(0), layer(x))[1][0], x)


@each_kind
@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("wider", [(1, 0), (0, 1), (0, -1)])
@pytest.mark.parametrize("resets", [False, True])
def test_a_module_of_the_wrong_width_gets_the_references_error(
    kind, name, wider, resets, monkeypatch
):
    layer, x = small(kind), torch.randn(2, 3, 3)
    old = layer.get_submodule(name)
    sizes = old.in_features + wider[0], old.out_features + wider[1]
    layer.set_submodule(name, nn.Linear(*sizes, bias=old.bias is not None))
    messages = []
    for kernels in "10":
        monkeypatch.setenv("MEMMODS_KERNELS", kernels)
        with pytest.raises((RuntimeError, ValueError)) as error:
            layer(x, reset=x[..., 0] > 0 if resets else None)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@each_kind
@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("controller", ["lstm", "gru"])
def test_a_module_with_or_without_a_bias_is_followed(kind, name, controller):
    layer, x = small(kind, controller=controller), torch.randn(2, 3, 3)
    old = layer.get_submodule(name)
    layer.set_submodule(name, nn.Linear(old.in_features, old.out_features, bias=old.bias is None))
    assert_same(layer(x)[0], layer.double()(x.double())[0].float())


@each_kind
def test_a_reset_goes_back_to_an_overridden_start(kind):
    class Learned(kind):
        def initial_state(self, batch, entities=1):
            state = super().initial_state(batch, entities)
            return state._replace(hidden=state.hidden + self.start, cell=state.cell - self.start)

    layer, x = Learned(3, 5, controller="lstm"), torch.randn(2, 5, 2, 3)
    layer.start = nn.Parameter(torch.randn(5))
    late = layer(x, reset=(torch.arange(5) == 2).expand(2, 5))[0][:, 2:]
    fresh = layer(x[:, 2:])[0]
    assert_same(
        (late, gradients([late], [layer.start])), (fresh, gradients([fresh], [layer.start]))
    )


@each_kind
@pytest.mark.parametrize("own_cell", [False, True])
def test_a_layer_inside_a_transformers_model_starts_and_loads_as_its_own(kind, own_cell, tmp_path):
    from transformers import GPT2Config, GPT2Model

    def build():
        return kind(16, 128, **{"controller": nn.GRUCell(32, 128)} if own_cell else {})

    class Host(GPT2Model):
        def __init__(self, config):
            super().__init__(config)
            self.memory = build()
            self.post_init()

    config = GPT2Config(
        n_embd=16, n_layer=1, n_head=1, vocab_size=8, bos_token_id=0, eos_token_id=0
    )
    GPT2Model(config).save_pretrained(tmp_path / "plain")
    expected = build().state_dict()
    for host in Host(config), Host.from_pretrained(tmp_path / "plain"):
        assert torch.equal(host.memory.heads.bias, expected["heads.bias"])
        for name, tensor in host.memory.state_dict().items():
            assert tensor.std().item() == pytest.approx(expected[name].std().item(), rel=0.3), name
    host.save_pretrained(tmp_path / "host")
    loaded = Host.from_pretrained(tmp_path / "host")
    torch.testing.assert_close(loaded.state_dict(), host.state_dict(), rtol=0, atol=0)
