"""Allocating the outputs of the kernels, and launching them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from memmods.backends.base import RuleOptions
from memmods.backends.cuda.config import Config, config_of, tile_rows

JOINED_TILES, JOINED_SLOTS = 16, 8
"""The block of sums that one program of ``join_tiles`` loads at a time."""


class KernelState(NamedTuple):
    """A ``PoolState`` without the age, which the kernels' rules do not keep."""

    pool: Tensor
    free: Tensor
    readout: Tensor
    read_weights: Tensor
    write_weights: Tensor


def forward_outputs(state: KernelState) -> tuple[KernelState, Tensor]:
    """Room for the next state, and for each pool's sums over writers if it has several tiles."""
    pools, slots, size = state.pool.shape
    writers = state.write_weights.shape[1]
    kept = pools if writers > tile_rows(writers) else 0
    sums = state.pool.new_empty(kept, 2 * size + 2, slots)
    return KernelState(*(part.new_empty(part.shape) for part in state)), sums


def forward(
    state: KernelState, interfaces: Tensor, present: Tensor | None, rule: RuleOptions
) -> tuple[KernelState, Tensor]:
    """One launch, or two if a pool has several tiles."""
    from memmods.backends.cuda.kernels.forward import join_tiles, step_forward

    config, pools, tiles = _grid(state, rule)
    state = KernelState(*_dense(state))
    new, sums = forward_outputs(state)
    tile_sums = sums.new_empty(pools, tiles, *sums.shape[1:]) if config.tiled else None
    with torch.cuda.device_of(interfaces):
        step_forward[(pools * tiles,)](
            *state, *new, interfaces.contiguous(), tile_sums, *_writers(interfaces, present),
            config, **_options(config),
        )  # fmt: skip
        if config.tiled:
            join_tiles[pools, -(-config.slots // JOINED_SLOTS)](
                *state[:2], *new[:2], tile_sums, sums, tiles, JOINED_TILES, JOINED_SLOTS, config
            )
    return new, sums


def backward_outputs(
    d_new: KernelState, interfaces: Tensor, present: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Room for the gradients.

    The first holds those of ``pool`` and ``free`` end to end, so that one sum over tiles serves
    both. Those of ``read``, the two weights and the interface follow. Only an absent writer's old
    read has a gradient, so without ``present`` that one is empty.
    """
    pool, free, read, reading, writing = d_new
    return (
        pool.new_empty(pool.numel() + free.numel()),
        read.new_empty(0 if present is None else read.shape),
        reading.new_empty(reading.shape),
        writing.new_empty(writing.shape),
        interfaces.new_empty(interfaces.shape),
    )


def backward(
    d_new: KernelState, saved: Sequence[Tensor], present: Tensor | None, rule: RuleOptions
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """One launch, and a sum if a pool has several tiles.

    ``saved`` is the state before the step, its interface vectors and its sums.
    """
    from memmods.backends.cuda.kernels.backward import step_backward

    pool, interfaces = saved[0], saved[5]
    config, pools, tiles = _grid(KernelState(*saved[:5]), rule)
    d_pools, *d_own = outputs = backward_outputs(d_new, interfaces, present)
    terms = d_pools.new_empty(tiles, len(d_pools)) if config.tiled else d_pools
    with torch.cuda.device_of(interfaces):
        step_backward[(pools * tiles,)](
            *_dense(saved), *_dense(d_new), terms, terms[..., pool.numel() :], *d_own,
            len(d_pools), *_writers(interfaces, present), config, **_options(config),
        )  # fmt: skip
    if config.tiled:
        torch.sum(terms, 0, out=d_pools)
    return outputs


def _grid(state: KernelState, rule: RuleOptions) -> tuple[Config, int, int]:
    (pools, writers, heads, slots), size = state.read_weights.shape, state.pool.shape[2]
    rows = tile_rows(writers)
    return config_of(rule, heads, slots, size, rows, writers > rows), pools, -(-writers // rows)


def _writers(interfaces: Tensor, present: Tensor | None) -> tuple[Any, ...]:
    """The arguments of ``locate``. A frame of a mask is strided, and is read where it lies."""
    return interfaces.shape[1], present, *((0, 0) if present is None else present.stride()[:2])


def _options(config: Config) -> dict[str, int]:
    return {"num_warps": config.warps, "num_stages": 1}  # prefetching heads would only cost memory


def _dense(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.contiguous() for tensor in tensors]
