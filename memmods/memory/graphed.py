"""A layer's run as CUDA graphs: of a whole chunked call, or of a few lengths of single steps."""

import weakref
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.func import functional_call

from memmods.backends.modes import built_in, flattened
from memmods.backends.replay import replayed_with_gradients
from memmods.memory.pieces import bytes_per_step, gpu_memory, joined
from memmods.ops.recurrence import Carry, Inputs, split_time

LONGEST = 32
"""Single steps in one graph. The rest is cut into powers of two, so six graphs serve any length."""

MEMORY_SHARE = 1 / 64
"""How much of a GPU a layer's graphs may keep. Larger calls keep it busy without them."""


def piece_lengths(parts: nn.Module, carry: Carry, inputs: Inputs) -> list[int]:
    """The steps in each graph of this call, or nothing if it is to run without."""
    if not built_in(parts):  # a replay would skip a user's code
        return []
    steps = len(inputs.x)
    most = int(MEMORY_SHARE * gpu_memory(inputs.x)) // bytes_per_step(carry, inputs)
    if carry.pending.shape[2]:  # resets change the number of chunks
        return [steps] * (steps <= most and (inputs.reset_pool is None or steps == 1))
    if not most:
        return []
    longest = min(LONGEST, 2 ** (most.bit_length() - 1))
    whole, rest = divmod(steps, longest)
    return [2**n for n in range(rest.bit_length()) if rest >> n & 1] + [longest] * whole


def run_as_graphs(
    core: Any, carry: Carry, inputs: Inputs, initial: Carry | None, lengths: list[int]
) -> tuple[Carry, list[Tensor]]:
    """What ``core.run`` returns, if ``initial`` follows every reset."""
    parts = core.parts()
    weights = dict(parts.named_parameters())
    modules = [weakref.ref(part) for part in parts.modules() if part is not parts]
    fixed = core.addressing.key_strength, core.conflict_normalisation, *modules

    def run(carry: Carry, inputs: Inputs) -> tuple[Carry, list[Tensor]]:
        tensors, arrange = flattened((carry, inputs, initial, weights))
        key = *fixed, *(x is None for x in inputs)
        function = partial(_pure, core, arrange)
        y, *last = replayed_with_gradients(core, key, function, *tensors)
        return flattened(carry)[1](last), [y]

    return joined(run, carry, split_time(inputs, lengths, dim=0))


def _pure(core: Any, arrange: Any, *tensors: Tensor) -> list[Tensor]:
    carry, inputs, initial, weights = arrange(tensors)
    holder = core.parts()
    holder.forward = partial(core.run_from, initial)
    if all(weights[name] is weight for name, weight in holder.named_parameters()):
        carry, (y,) = holder.forward(carry, inputs)
    else:
        carry, (y,) = functional_call(holder, weights, (carry, inputs))
    return [y, *flattened(carry)[0]]
