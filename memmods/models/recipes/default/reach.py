"""Whether forces reach every pair, as the caller states or the data shows."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

RULED_OUT = -1e4  # the logit of a type that is never used
QUARTERS, FALL = 4, 1.5
SAMPLED_PAIRS, FEWEST_SAMPLES = 2**18, 64


def shows_long_range(positions: Tensor, mask: Tensor) -> bool:
    """Whether entities accelerate less the farther their nearest neighbour is, at any distance.

    They are sorted into quarters by that distance, and the median acceleration must fall by a
    factor of ``FALL`` from each quarter to the next. An inverse square gives 2 or more.
    """
    known = mask[:, :-2] & mask[:, 1:-1] & mask[:, 2:]
    scenes, frames = (known.any(-1) & (mask[:, 1:-1].sum(-1) > 1)).nonzero().unbind(1)
    every = 1 + len(frames) * mask.shape[2] ** 2 // SAMPLED_PAIRS
    scenes, frames = scenes[::every], frames[::every]
    before, now, after = (positions[scenes, frames + n].double() for n in range(3))
    distance = torch.cdist(now, now).where(mask[scenes, frames + 1].unsqueeze(1), torch.inf)
    distance.diagonal(dim1=1, dim2=2).fill_(torch.inf)
    known = known[scenes, frames]
    if known.sum() < FEWEST_SAMPLES:
        return False
    acceleration = (before - 2 * now + after).norm(dim=-1)[known]
    quarters = acceleration[distance.amin(-1)[known].argsort()].tensor_split(QUARTERS)
    medians = torch.stack([quarter.median() for quarter in quarters])
    return bool((medians[:-1] > FALL * medians[1:]).all())


class Reach(nn.Module):
    """Picks a part's long-range value or its usual one, by a tensor, so that one graph serves both.

    Attributes:
        long: Which it picks. Unless it was stated, it is saved with the weights.
    """

    long: Tensor

    def __init__(self, stated: bool) -> None:
        super().__init__()
        self.register_buffer("long", torch.tensor(stated), persistent=not stated)

    def forward(self, long: Tensor, usual: Tensor) -> Tensor:
        return long.where(self.long, usual)


class RuleOutTypeZero(nn.Module):
    """The last layer of a head. If long range was stated, it is given no logit for type 0."""

    def __init__(self, stated: bool) -> None:
        super().__init__()
        self.stated, self.reach = stated, Reach(stated)

    def forward(self, logits: Tensor) -> Tensor:
        logits = pad(logits, (int(self.stated), 0))
        return self.reach(pad(logits[..., 1:], (1, 0), value=RULED_OUT), logits)
