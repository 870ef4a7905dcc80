"""A run of the kernels as one operator, for ``torch.compile`` with ``fullgraph=True``.

A traced loop is unrolled, so that compiling it takes longer with every step.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from memmods.backends.base import RuleOptions
from memmods.backends.cpu.autograd import OPERANDS, Fixed, run_backward, run_forward, wants_gradient

OUTPUTS = 10  # the reads, the queries and a flat carry; the history follows them

_FIXED = (
    "int[] given, str name, bool key_strength, bool conflict_normalisation, "
    "Tensor? present, Tensor? reset, Tensor? reset_pool"
)


def run_as_operator(fixed: Fixed, *tensors: Any) -> Sequence[Tensor]:
    """What ``autograd.run`` returns."""
    keep, tensors = wants_gradient(tensors), (*tensors, *fixed.initial)
    given = [i for i, x in enumerate(tensors) if x is not None]
    arguments = [tensors[i] for i in given], keep, given, *fixed.rule, *fixed[1:4]
    return torch.ops.memmods.unroll(*arguments)[:OUTPUTS]


def _unpacked(tensors: list[Tensor], given: list[int], *rest: Any) -> tuple[Fixed, list[Any]]:
    found, count = dict(zip(given, tensors, strict=True)), OPERANDS + OUTPUTS - 2
    whole: list[Any] = [found.get(i) for i in range(given[-1] + 1)]
    return Fixed._make([RuleOptions(*rest[:3]), *rest[3:], whole[count:]]), whole[:count]


def _forward(tensors: list[Tensor], keep: bool, *fixed: Any, fake: bool = False) -> list[Tensor]:
    (reads, queries, *last), history = run_forward(*_unpacked(tensors, *fixed), keep, fake)
    return [reads.clone(), queries.clone(), *last, *history]  # outputs may not share memory


def _backward(
    tensors: list[Tensor], saved: list[Tensor], grads: list[Tensor], *fixed: Any
) -> list[Tensor]:
    found = run_backward(*_unpacked(tensors, *fixed), [x.contiguous() for x in saved], grads)
    return [x.contiguous() for x in found if x is not None]


_unroll = torch.library.custom_op(
    "memmods::unroll",
    _forward,
    mutates_args=(),
    schema=f"(Tensor[] tensors, bool keep, {_FIXED}) -> Tensor[]",
)
_unroll_backward = torch.library.custom_op(
    "memmods::unroll_backward",
    _backward,
    mutates_args=(),
    schema=f"(Tensor[] tensors, Tensor[] saved, Tensor[] grads, {_FIXED}) -> Tensor[]",
)
_unroll.register_fake(partial(_forward, fake=True))


@_unroll_backward.register_fake
def _backward_shapes(tensors: list[Tensor], _: Any, __: Any, given: Any, *rest: Any) -> Any:
    wanted = (x for i, x in zip(given, tensors, strict=True) if i < OPERANDS + OUTPUTS - 2)
    return [x.new_empty(x.shape) for x in wanted]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, _, *ctx.constants = inputs[:6]
    ctx.save_for_backward(*inputs[6:], *tensors, *output[OUTPUTS:])
    ctx.mark_non_differentiable(*output[OUTPUTS:])


def _differentiate(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
    flags, saved, count = ctx.saved_tensors[:3], list(ctx.saved_tensors[3:]), len(ctx.constants[0])
    found = _unroll_backward(saved[:count], saved[count:], grads[:OUTPUTS], *ctx.constants, *flags)
    return [*found, *[None] * (count - len(found))], *[None] * 8


_unroll.register_autograd(_differentiate, setup_context=_save)
