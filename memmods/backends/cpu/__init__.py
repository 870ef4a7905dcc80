"""Fused Numba kernels for the CPU. Numba is imported at their first use.

``autograd`` is the PyTorch side, and ``launch`` starts the two kernels of ``loops``. Those are
built from ``cells`` and a rule's step, which is in ``priority`` or ``access``, on the vector
operations of ``simd``. ``stepper`` starts a third kernel, ``frame``, for streaming.
"""

from importlib.util import find_spec

import torch
from torch import Tensor

from memmods.backends.base import Call, Kernel
from memmods.backends.cpu.autograd import fused_access, fused_unroll, run, weights_of
from memmods.backends.cpu.op import run_as_operator
from memmods.backends.modes import only_compiling, plain, transformed
from memmods.ops import AllocatingAddressing, PaperAddressing, PriorityAddressing
from memmods.ops.access import interface_width
from memmods.ops.priority import LAGS
from memmods.ops.recurrence import Carry, autocasting

INSTALLED = find_spec("numba") is not None


class NumbaStep(Kernel):
    """Fuses each access to the pool. PyTorch runs the controller, the heads and the loop."""

    name = "numba step"
    rules = PriorityAddressing, AllocatingAddressing, PaperAddressing

    def limitation(self, call: Call) -> str | None:
        if not INSTALLED:
            return "Numba is not installed; install the extra 'fast'"
        if transformed() and not self._is_operator(call):
            return "torch.compile, an export or a transform must see every operator"
        rule = call.step.addressing
        lag_scores = weights_of(rule)
        if not _suits(*call.carry.memory, call.carry.hidden, call.carry.cell, lag_scores):
            return "the state is not made of plain float32 tensors on the CPU"
        if type(rule) is PriorityAddressing and (lag_scores is None or lag_scores.shape != (LAGS,)):
            return "its kernel for this rule needs ordered=True"
        return None

    def _is_operator(self, call: Call) -> bool:
        return False

    def run(self, call: Call) -> tuple[Carry, Tensor, Tensor]:
        return super().run(call._replace(step=call.step._replace(access=fused_access)))


class NumbaSequence(NumbaStep):
    """Fuses the whole loop over time, with the built-in LSTM or GRU and the heads."""

    name = "numba sequence"

    def limitation(self, call: Call) -> str | None:
        if reason := super().limitation(call):
            return reason
        if call.inputs.reset is not None and not call.initial_is_constant:
            return "each reset needs its own call of initial_state"
        if call.step.controller is None:
            given = call.inputs.interface
            return None if _suits(given) else "the heads do not give a plain float32 tensor"
        if call.weights is None:
            return "it needs the built-in LSTM or GRU, with no hook or wrapper on it or the heads"
        x, given = call.inputs.x, call.inputs.interface
        if autocasting(x) or not _suits(x, given, *call.weights):
            return "autocast is on, or the input and weights are not plain float32 tensors"
        if not _shapes_agree(call):
            return "a weight does not have the shape that the layer was built with"
        (steps, rows, _), size = call.inputs.x.shape, call.carry.hidden.shape[1]
        if size > 256 and steps < 4 and rows < size // 2:
            return "the call is too short to repay packing such wide weights"
        if (
            not only_compiling()
            and rows > 256
            and 2 * len(call.carry.memory.pool) <= torch.get_num_threads()
        ):
            return "it gives a pool one thread, and there are too few pools to use the others"
        return None

    def _is_operator(self, call: Call) -> bool:
        """A single step is better left to the compiler, which can fuse it with its neighbours."""
        return only_compiling() and call.inputs.x.shape[0] > 1

    def run(self, call: Call) -> tuple[Carry, Tensor, Tensor]:
        return fused_unroll(call, run_as_operator if only_compiling() else run)


def _suits(*tensors: Tensor | None) -> bool:
    if only_compiling():  # the operator will be given plain tensors
        return all(x is None or (x.is_cpu and x.dtype is torch.float32) for x in tensors)
    return plain(*tensors)


def _shapes_agree(call: Call) -> bool:
    """The kernel reads through raw pointers, and tells a GRU from an LSTM by its bias."""
    (pool, _, readout, read_weights, *_), hidden, cell, *_ = call.carry
    size, lstm, given = hidden.shape[1], cell.shape[1] > 0, call.inputs.interface
    gates = (4 if lstm else 3) * size
    width = interface_width(call.step.addressing, pool.shape[2], read_weights.shape[2])
    recurrent = (gates, readout.shape[2]), (gates, size), None if lstm else (gates,)
    *shapes, bias = (None if weight is None else weight.shape for weight in call.weights or ())
    biased = bias == (width,) or (bias is None and given is not None)
    return shapes == [*recurrent, (width, size)] and biased and call.inputs.x.shape[2] == gates
