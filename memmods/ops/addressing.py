"""From keys to weights over slots."""

import torch
from torch import Tensor
from torch.nn.functional import pad

NORM_FLOOR = 1e-4
"""Added to a squared length, so that a zero key or an empty slot has a bounded gradient."""

WEIGHT_FLOOR = 2e-8
"""Added to a weight before it divides or enters a logarithm.

The ONNX exporter takes 1e-8 or less for zero, and would remove the addition.
"""


def inverse_norm(vectors: Tensor) -> Tensor:
    """One over the length of each vector along the last axis, which is kept."""
    return ((vectors * vectors).sum(-1, keepdim=True) + NORM_FLOOR).rsqrt()


def similarity(keys: Tensor, strength: Tensor | None, pool: Tensor) -> Tensor:
    """The exponent of Eq 15: the cosine of each key with each slot, times the key's strength.

    Shapes:
        keys: (pools, writers, keys, size)
        strength: (pools, writers, keys), or None for 1
        pool: (pools, slots, size)
        result: (pools, writers, keys, slots)
    """
    scale = inverse_norm(keys)
    if strength is not None:
        scale = scale * strength.unsqueeze(-1)
    scores = torch.bmm((keys * scale).flatten(1, 2), (pool * inverse_norm(pool)).mT)
    return scores.view(*keys.shape[:3], pool.shape[1])


def read_address(scores: Tensor, previous: Tensor, modes: Tensor) -> Tensor:
    """A mixture of Eq 15, the slot after the one last read, and slot 0.

    Shapes:
        scores, previous, result: (pools, writers, heads, slots)
        modes: (pools, writers, heads, 3), the three shares
    """
    search, follow, rewind = modes.chunk(3, -1)
    by_place = pad(rewind, (0, scores.shape[-1] - 1)).addcmul(follow, previous.roll(1, -1))
    return by_place.addcmul(search, scores.softmax(-1))


def write_address(
    scores: Tensor, previous: Tensor, free: Tensor, vacancy: Tensor, advance: Tensor
) -> Tensor:
    """Eq 15, with a bonus for free slots, and a further one for a free slot after the last written.

    A full pool earns no bonus, so a write then lands on the slot that it would change least.

    Shapes:
        scores, previous, result: (pools, writers, slots)
        free: (pools, 1, slots)
        vacancy, advance: (pools, writers, 1)
    """
    bonus = torch.addcmul(vacancy, advance, previous.roll(1, -1))
    return torch.addcmul(scores, bonus, free).softmax(-1)


def turing_address(
    content: Tensor, previous: Tensor, gate: Tensor, shift: Tensor, sharpen: Tensor
) -> Tensor:
    """The write address of the Neural Turing Machine: interpolate, shift circularly, sharpen.

    Shapes:
        content, previous, result: (pools, writers, slots)
        gate, sharpen: (pools, writers, 1)
        shift: (pools, writers, 3), the shares that move by -1, 0 and +1
    """
    gated = torch.lerp(previous, content, gate)
    back, stay, forward = shift.chunk(3, -1)
    shifted = (stay * gated).addcmul(back, gated.roll(-1, -1)).addcmul(forward, gated.roll(1, -1))
    return (sharpen * (shifted + WEIGHT_FLOOR).log()).softmax(-1)
