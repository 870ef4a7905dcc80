"""Refusing a crowd whose edges cannot fit, before any time goes into it."""

from typing import Any

import torch

from memmods.graph.edges import edge_count
from memmods.models.relations import FixedRelations, MemoryRelations

ALWAYS_FITS = 2**30  # bytes


def check_room(model: Any, scenes: int, entities: int, kept: int = 0) -> None:
    """Refuse if the device cannot hold one step, and ``kept`` steps for a backward pass.

    The bytes for an edge are lower bounds on measured peaks, so nothing that fits is refused.
    """
    source, recipe, device = model.source, model.recipe, model.device
    measurable = device.type in ("cpu", "cuda") and not torch.compiler.is_compiling()
    if isinstance(source, FixedRelations) or not measurable:
        return
    pooled = isinstance(source, MemoryRelations)
    each = 600 + 15 * recipe.edge_size + 1400 * pooled
    each += kept * source.learned_prior * (15 * recipe.relation_size + 400 * pooled)
    needed = scenes * edge_count(entities, model.frame.neighbours) * each
    if needed > ALWAYS_FITS and needed > (total := _total_memory(device)):
        raise MemoryError(
            f"expected scenes that fit in {total / 1e9:.0f} GB, got {scenes} of {entities:,} "
            f"entities, whose edges need over {needed / 1e9:,.0f} GB; build a default DNRI or "
            "MemDNRI with neighbours=8, so that cost is linear, or pass fewer scenes or frames"
        )


def _total_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    import psutil

    return psutil.virtual_memory().total
