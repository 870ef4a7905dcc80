"""What PyTorch is doing around a call, and the backward pass for when that rules a kernel out."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.modules import module as registry
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

_UNREADABLE = ContextVar("unreadable", default=False)
_PLAIN, _has_storage = (Tensor, nn.Parameter), torch._C._has_storage
_TORCH_PARTS = {nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ELU, nn.ReLU, nn.SiLU}
_TORCH_PARTS |= {nn.Linear, nn.LayerNorm, nn.LSTM, nn.LSTMCell, nn.GRUCell}


def kernels_are_off() -> bool:
    """Whether the environment leaves only the reference."""
    return os.environ.get("MEMMODS_KERNELS") == "0"


def needs_plain_ops() -> bool:
    """Whether export, a tracer, ``torch.func`` or forward-mode AD rules out even a custom op."""
    return (
        torch.compiler.is_exporting()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def transformed() -> bool:
    """Whether one of those, ``torch.compile`` or a dispatch mode must see every op."""
    return (
        torch.compiler.is_compiling()
        or needs_plain_ops()
        or torch._C._len_torch_dispatch_stack() > 0
    )


def only_compiling() -> bool:
    """Whether ``torch.compile`` is tracing, and nothing rules out a custom op."""
    return torch.compiler.is_dynamo_compiling() and not needs_plain_ops()


def may_leave_graph() -> bool:
    """Whether ``torch.compile`` is tracing, and allows a break in its graph."""
    return only_compiling() and _breaks_allowed()


def _breaks_allowed() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    tracer = InstructionTranslator.current_tx()
    return not (tracer.one_graph or tracer.error_on_graph_break)


# As `assume_constant_result` and `disable` do, but without the second that their import takes.
_breaks_allowed._dynamo_marked_constant = True  # type: ignore[attr-defined]


@torch._disable_dynamo
def run_eagerly(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call ``function`` outside the compiled graph, as ``torch.compile`` does ``nn.LSTM``."""
    return function(*arguments)


def autocast_is_slower(x: Tensor) -> bool:
    """Whether CPU autocast is on. The float32 kernels beat it, and most CPUs only emulate bf16."""
    return x.is_cpu and torch.is_autocast_enabled("cpu") and x.dtype is not torch.float64


def readable(x: Tensor) -> bool:
    """Whether Python may branch on the values of ``x``."""
    return not (
        x.is_meta
        or torch.compiler.is_compiling()
        or needs_plain_ops()
        or _UNREADABLE.get()
        or (x.is_cuda and torch.cuda.is_current_stream_capturing())
    )


@contextmanager
def unreadable() -> Iterator[None]:
    """Take the paths that a CUDA graph can capture."""
    token = _UNREADABLE.set(True)
    try:
        yield
    finally:
        _UNREADABLE.reset(token)


def plain(*tensors: Tensor | None) -> bool:
    """Whether these are float32 CPU tensors whose memory a kernel may read directly."""
    if transformed():
        return False
    for x in tensors:
        if x is not None and not (
            type(x) in _PLAIN and x.is_cpu and x.dtype is torch.float32 and _has_storage(x)
        ):
            return False
    return True


def plain_addresses(tensors: Sequence[Tensor | None]) -> list[int] | None:
    """Where these lie in memory, if all are plain and contiguous. A missing one lies at 0."""
    if not plain(*tensors) or not all([x is None or x.is_contiguous() for x in tensors]):  # noqa: C419
        return None
    return [0 if x is None else x.data_ptr() for x in tensors]


def unmodified(module: nn.Module, *kinds: type) -> bool:
    """Whether calling ``module`` would run the ``forward`` of one of these classes and no more.

    A hook, pruning, a parametrisation or an adapter each make it false.
    """
    return type(module) in kinds and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or registry._global_forward_hooks
        or registry._global_forward_pre_hooks
        or registry._global_backward_hooks
        or registry._global_backward_pre_hooks
        or "forward" in vars(module)
    )


def built_in(module: nn.Module) -> bool:
    """Whether ``module`` and its parts run only this package's code, with no hook of any kind."""
    return all(
        (type(part) in _TORCH_PARTS or type(part).__module__.startswith("memmods."))
        and unmodified(part, type(part))
        and not any(x is not None and x._backward_hooks for x in part._parameters.values())
        for part in module.modules()
    )


def saving_is_hooked() -> bool:
    """Whether a checkpoint or the like takes the tensors that are saved for a backward pass."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def children(module: nn.Module) -> dict[str, Any]:
    """The submodules by name, ten times as fast to look up as attributes."""
    return module._modules


def own_weights(module: nn.Module) -> dict[str, Any]:
    """The parameters by name, likewise. A missing bias is ``None``."""
    return module._parameters


def needs_reference(grads: Sequence[Tensor]) -> bool:
    """Whether this backward pass is itself being differentiated or batched."""
    return (
        torch.is_grad_enabled()
        or torch._C._are_functorch_transforms_active()
        or any(torch._C._functorch.is_legacy_batchedtensor(grad) for grad in grads)
    )


def reference_gradients(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor | None],
    grads: Sequence[Tensor],
) -> list[Tensor | None]:
    """The gradients of the inputs through ``function``, in a form that autograd can follow."""
    higher_order = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the paths between inputs, such as from weights to state, out of the result.
        aliases = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        pairs = zip(function(*aliases), grads, strict=True)
        outputs, grads = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
    wanted = {
        i: alias for i, alias in enumerate(aliases) if alias is not None and alias.requires_grad
    }
    found = torch.autograd.grad(
        outputs, list(wanted.values()), grads, create_graph=higher_order, allow_unused=True
    )
    by_position = dict(zip(wanted, found, strict=True))
    return [by_position.get(i) for i in range(len(inputs))]


def flattened(tree: Any) -> tuple[list[Tensor], Callable[[Sequence[Tensor]], Any]]:
    """The tensors in these tuples and dictionaries, and a function that puts others in place."""
    leaves, shape = tree_flatten(tree)
    given = [leaf is not None for leaf in leaves]

    def arrange(tensors: Sequence[Tensor]) -> Any:
        rest = iter(tensors)
        return tree_unflatten([next(rest) if flag else None for flag in given], shape)

    return [leaf for leaf in leaves if leaf is not None], arrange


def map_tensors(function: Callable[[Tensor], Tensor], tree: Any) -> Any:
    """The same tuples, lists and dictionaries, with ``function`` applied to each tensor."""
    return tree_map_only(Tensor, function, tree)
