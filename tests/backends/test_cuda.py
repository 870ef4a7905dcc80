"""The Triton kernels against the reference: in Triton's interpreter, and on CUDA if it is there.

Triton chooses between interpreting and compiling when it is imported, so the kernels run in a
worker process. A test calls one function there and here, where every kernel is off, and compares.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple
from unittest.mock import patch

import pytest
import torch
from torch.autograd import forward_ad

from memmods import MemoryState, PerEntityMemory, SharedAddressedMemory
from memmods.backends.cuda import launch
from memmods.backends.cuda.op import triton_access
from memmods.ops import RULES, PoolState
from memmods.ops.access import access

pytest.importorskip("triton")

LAYERS = [SharedAddressedMemory, PerEntityMemory]
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def observe(function, device, args):
    """What a function returns, by name, and how many forward and backward steps were fused."""
    torch.manual_seed(0)
    with (
        patch.object(launch, "forward", wraps=launch.forward) as forward,
        patch.object(launch, "backward", wraps=launch.backward) as backward,
    ):
        results = function(device, *args)
    arrays = {name: value.detach().cpu().double().numpy() for name, value in results.items()}
    return arrays, (forward.call_count, backward.call_count)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def compare(request):
    def compare(function, *args, fused, tolerance=1e-4):
        with patch.dict(os.environ, MEMMODS_KERNELS="0"):
            expected, _ = observe(function, request.param, args)
        actual, counts = worker.submit(observe, function, request.param, args).result()
        assert counts == fused
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            error, scale = ((actual[name] - value) ** 2).sum() ** 0.5, (value**2).sum() ** 0.5
            assert error <= tolerance * scale, f"{name}: relative RMS error {error / scale:.1e}"
        return actual

    with ProcessPoolExecutor(1, get_context("spawn")) as worker:
        interpret = str(int(request.param == "cpu"))
        with patch.dict(os.environ, MEMMODS_TRITON="1", TRITON_INTERPRET=interpret):
            os.environ.pop("MEMMODS_KERNELS", None)
            worker.submit(torch.set_num_threads, 1).result()  # starts it, in this environment
        yield compare


def with_gradients(outputs, inputs, **options):
    """The outputs, and the gradient of a random projection of them for each input."""
    loss = sum((value * torch.randn(value.shape).to(value)).sum() for value in outputs.values())
    grads = torch.autograd.grad(loss, list(inputs.values()), materialize_grads=True, **options)
    return outputs | {f"gradient of {name}": grad for name, grad in zip(inputs, grads, strict=True)}


class Rules(NamedTuple):
    read_heads: int = 1
    addressing: str = "allocating"
    key_strength: bool = True
    conflict_normalisation: bool = True

    def reference(self):
        return RULES[self.addressing](self.key_strength), self.conflict_normalisation

    def widths(self, size):
        return self.reference()[0].widths(size, self.read_heads)


def fast_access(state, interface, present, rules):
    """The kernel in the worker process, and the reference here."""
    step = access if os.environ.get("MEMMODS_KERNELS") == "0" else triton_access
    return step(state, interface, present, *rules.reference())


def random_step(device, writers, slots, size, rules, masked):
    """Two pools part way through a run, with a full slot, an empty one and a key of zeros."""
    heads = rules.read_heads
    state = (
        torch.randn(2, size, slots).mT,
        torch.rand(2, 1, slots),
        torch.randn(2, writers, heads * size),
        (2 * torch.randn(2, writers, heads, slots)).softmax(-1),
        (2 * torch.randn(2, writers, slots)).softmax(-1),
    )
    interface = torch.randn(2, writers, sum(rules.widths(size).values()))
    state[1][0, 0, 0] = state[0][0, -1] = interface[0, 0, :size] = 0
    present = None
    if masked:  # strided, as a frame of a mask is
        present = (torch.rand(writers, 2, 1) < 0.7).to(device).transpose(0, 1)
        present[0, 0], present[1, -1] = True, False
    *state, interface = (part.to(device).requires_grad_() for part in (*state, interface))
    return PoolState(*state, age=torch.ones(2, 1, 0, device=device)), interface, present


def one_step(device, writers, slots, size, rules, masked):
    state, interface, present = random_step(device, writers, slots, size, rules, masked)
    new, _ = fast_access(state, interface, present, rules)
    state.age.requires_grad_()
    results = with_gradients(new._asdict(), state._asdict() | {"interface": interface})
    widths = rules.widths(size)  # part by part, so that a large one cannot hide a small one
    parts = results.pop("gradient of interface").split(list(widths.values()), -1)
    return results | {
        f"gradient of {name} in the interface": part
        for name, part in zip(widths, parts, strict=True)
    }


@pytest.mark.parametrize("addressing", ["allocating", "paper"])
@pytest.mark.parametrize(
    ("writers", "slots", "size", "options", "masked"),
    [
        (1, 13, 5, {"conflict_normalisation": False}, False),
        (1, 32, 16, {"read_heads": 2}, True),
        (5, 37, 19, {"read_heads": 3}, True),
        (16, 128, 16, {}, False),
        (3, 3, 2, {"key_strength": False}, False),
        (35, 21, 7, {}, True),
        (17, 9, 3, {"conflict_normalisation": False}, False),
    ],
    ids=str,
)
def test_step(compare, addressing, writers, slots, size, options, masked):
    rules = Rules(addressing=addressing, **options)
    compare(one_step, writers, slots, size, rules, masked, fused=(1, 1))


def three_tiles_joined_in_twos(device):
    with patch.object(launch, "JOINED_TILES", 2):
        return one_step(device, 35, 7, 3, Rules(), False)


def test_more_tiles_than_are_joined_at_once(compare):
    compare(three_tiles_joined_in_twos, fused=(1, 1))


def small_layer(device, kind, **options):
    return kind(4, 6, **{"slots": 7, "slot_size": 5, "addressing": "allocating", **options}).to(
        device
    )


def sequence(device, kind, options, autocast):
    """Three frames from a given state, with resets and absent entities whose input is NaN."""
    layer = small_layer(device, kind, **options)
    state = MemoryState(*(torch.rand(part.shape) for part in layer.initial_state(2, 2))).to(device)
    mask = torch.tensor([[[1, 1], [0, 1], [1, 1]], [[1, 0], [0, 0], [1, 1]]], device=device).bool()
    reset = torch.tensor([[0, 0, 0], [0, 0, 1]], device=device).bool()
    x = torch.randn(2, 3, 2, 4).to(device).where(mask[..., None], torch.nan)
    inputs = {name: part.requires_grad_() for name, part in {"x": x, **state._asdict()}.items()}
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        y, last = layer(x, state, mask, reset)
    assert last.pool.dtype == torch.float32
    return with_gradients({"y": y, **last._asdict()}, inputs | dict(layer.named_parameters()))


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(
    ("options", "autocast"),
    [({}, False), ({"addressing": "paper", "controller": None}, False), ({}, True)],
    ids=["allocating", "paper", "bfloat16"],
)
def test_layer(compare, kind, options, autocast):
    compare(sequence, kind, options, autocast, fused=(3, 3), tolerance=2e-2 if autocast else 1e-4)


def recall_training(device, steps):
    """Three writers each show a pair, and are then asked for the value that a neighbour showed."""
    layer = small_layer(device, SharedAddressedMemory, output_size=2)
    start = torch.nn.utils.parameters_to_vector(layer.parameters()).detach()
    optimiser = torch.optim.SGD(layer.parameters(), lr=0.5, momentum=0.5)
    keys, values = torch.randn(2, 1, 3, 2).sign().to(device)
    x = torch.stack([torch.cat([keys, values], 2), torch.cat([keys.roll(1, 1), 0 * values], 2)], 1)
    losses = []
    for _ in range(steps):
        losses.append(torch.nn.functional.mse_loss(layer(x)[0][:, 1], values.roll(1, 1)))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    moved = torch.nn.utils.parameters_to_vector(layer.parameters()) - start
    return {"losses": torch.stack(losses), "moved": moved}


def test_training_tracks_the_reference(compare):
    losses = compare(recall_training, 8, fused=(16, 16), tolerance=1e-3)["losses"]
    assert losses[-1] < losses[0]


def compiled(device):
    layer, x = small_layer(device, SharedAddressedMemory), torch.randn(2, 1, 17, 4).to(device)
    mask = (torch.rand(2, 1, 17) < 0.7).to(device)
    y, last = torch.compile(layer, fullgraph=True, backend="aot_eager")(x, mask=mask)
    return with_gradients({"y": y, "pool": last.pool}, dict(layer.named_parameters()))


def test_torch_compile_keeps_the_kernels(compare):
    compare(compiled, fused=(1, 1))


def second_derivative(device):
    state, interface, present = random_step(device, 3, 7, 3, Rules(), True)
    inputs = {"pool": state.pool, "interface": interface}
    new, _ = fast_access(state, interface, present, Rules())
    return with_gradients(with_gradients({"new": new.pool}, inputs, create_graph=True), inputs)


def batched_gradient(device):
    state, interface, present = random_step(device, 3, 7, 3, Rules(), True)
    new, _ = fast_access(state, interface, present, Rules())
    many = torch.randn(2, *new.pool.shape).to(device)
    return {"gradients": torch.autograd.grad(new.pool, interface, many, is_grads_batched=True)[0]}


def test_backward_passes_that_need_the_reference(compare):
    compare(second_derivative, fused=(1, 1))  # only the second of its two passes is fused
    compare(batched_gradient, fused=(1, 0))


def unsupported(device, case):
    layer = small_layer(device, SharedAddressedMemory, slots=513 if case == "large pool" else 7)
    x = torch.randn(2, 2, 3, 4).to(device)
    match case:
        case "float64":
            y = layer.double()(x.double())[0]
        case "no entities":
            y = layer(x[:, :, :0])[0]
        case "trace":
            y = layer.trace(x).write
        case "vmap":
            y = torch.vmap(lambda x: layer(x)[0])(x[:, None])
        case "forward mode":
            with forward_ad.dual_level():
                y = forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))[0]).tangent
        case "export":
            y = torch.export.export(layer, (x,)).module()(x)[0]
        case "not switched on" | "all kernels off":
            with patch.dict(os.environ):
                if case == "all kernels off":
                    os.environ["MEMMODS_KERNELS"] = "0"
                else:
                    os.environ.pop("MEMMODS_TRITON", None)
                y = layer(x)[0]
        case _:
            y = layer(x)[0]
    return {"y": y}


@pytest.mark.parametrize(
    "case",
    [
        "not switched on", "all kernels off", "float64", "large pool", "no entities", "trace",
        "vmap", "forward mode", "export",
    ],
)  # fmt: skip
def test_cases_that_leave_the_kernels_out(compare, case):
    compare(unsupported, case, fused=(0, 0))
