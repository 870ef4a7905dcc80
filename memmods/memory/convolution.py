"""A short causal convolution over each entity's present steps."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from memmods.ops.schedule import count_steps


class ShortConvolution(nn.Module):
    """Blends each channel with its own last few values. It starts as the identity, then ``start``.

    Shapes:
        x, output: (time, rows, width)
        recent, initial: (rows, steps - 1, width), the values before ``x`` or a reset, oldest first
        present, reset: (time, rows), or None
    """

    def __init__(
        self, steps: int, width: int, start: Callable[[Tensor], None], **factory: Any
    ) -> None:
        super().__init__()
        self.taps, self.start = nn.Parameter(torch.empty(steps, width, **factory)), start
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.taps.zero_()[-1] = 1
        self.start(self.taps)

    def forward(
        self,
        x: Tensor,
        recent: Tensor,
        present: Tensor | None = None,
        reset: Tensor | None = None,
        initial: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output, and ``recent`` for the next call."""
        lags, x = recent.shape[1], x.to(recent.dtype)
        values = torch.cat([recent.transpose(0, 1), x])
        if present is None and reset is None:
            past, recent = [values[lag : lag + len(x)] for lag in range(lags)], values[-lags:]
        else:
            if initial is not None:
                values = torch.cat([values, initial.transpose(0, 1)])
            index = _earlier_steps(present, reset, lags)
            rows = torch.arange(x.shape[1], device=x.device)
            found = values.flatten(0, 1).index_select(0, (index * x.shape[1] + rows).flatten())
            past, recent = found.unflatten(0, index.shape).split([len(x), 1], 1)
            recent = recent.squeeze(1)
        output = x * self.taps[-1]
        for tap, earlier in zip(self.taps[:-1], past, strict=True):
            output = output.addcmul(tap, earlier)
        return output, recent.transpose(0, 1).clone(memory_format=torch.contiguous_format)


def _earlier_steps(present: Any, reset: Any, lags: int) -> Tensor:
    """Where the values before each step, and after the last, lie in ``[recent, x, initial]``.

    The result is (lags, time + 1, rows), oldest first.
    """
    present = torch.ones_like(reset) if present is None else present
    total, since_reset, was_reset = count_steps(
        present, present & False if reset is None else reset
    )
    time = len(present)
    place = torch.arange(lags + time + 1, device=total.device)[:, None].expand(-1, total.shape[1])
    target = (total[:-1] + lags).where(present, lags + time)
    place_of_present = place.scatter(0, target, place[lags:-1])
    back = torch.arange(lags, 0, -1, device=total.device)[:, None, None]
    index = place_of_present.gather(0, (total + lags - back).flatten(0, 1)).unflatten(0, (lags, -1))
    return torch.where(
        was_reset & (since_reset < back), 2 * lags + time + since_reset - back, index
    )
