"""Controllers (Eq 10 and 20), split into what can leave the time loop and what cannot."""

from typing import Any

import torch
from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.backends.modes import unmodified
from memmods.ops.cells import CellWeights, cell_step

QUERY_LIMIT = 4.0
"""The largest root mean square of an input that is used as a query as it is."""


class Controller(nn.Module):
    """Turns the input and the last read into a query. Subclasses override what they need.

    Shapes:
        projected: (rows, any), one frame of ``project(x)``
        read: (rows, read_size)
        query: (rows, query_size)
        hidden: (rows, hidden_size)
        cell: (rows, cell_size)
    """

    def __init__(self, query_size: int, hidden_size: int = 0, cell_size: int = 0) -> None:
        super().__init__()
        self.query_size, self.hidden_size, self.cell_size = query_size, hidden_size, cell_size

    def reset_parameters(self) -> None:
        """Draw new weights."""

    def loop_weights(self) -> CellWeights | None:
        """The weights from which a kernel can compute :meth:`forward`, if there are any."""
        return None

    def project(self, x: Tensor) -> Tensor:
        """The work that needs no state, for any number of frames at once."""
        return x

    def forward(
        self, projected: Tensor, read: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The query, which is also the next hidden state, and the next cell state."""
        return projected, cell


class NoController(Controller):
    """The input is the query, scaled down if it is larger than ``QUERY_LIMIT``.

    Key strengths grow with the query. Unchecked, they make gradients overflow.
    """

    def project(self, x: Tensor) -> Tensor:
        excess = (x / QUERY_LIMIT).square().mean(-1, keepdim=True)
        return x * excess.clamp(min=1).rsqrt()


class GatedController(Controller):
    """An LSTM or GRU cell, with the weights for the input and for the read kept apart."""

    def __init__(
        self, lstm: bool, input_size: int, read_size: int, size: int, **factory: Any
    ) -> None:
        super().__init__(size, size, size if lstm else 0)
        gates = (4 if lstm else 3) * size
        self.input = Linear(input_size, gates, **factory)
        self.read = Linear(read_size, gates, bias=False, **factory)
        self.recurrent = Linear(size, gates, bias=not lstm, **factory)

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return "lstm" if self.cell_size else "gru"

    def project(self, x: Tensor) -> Tensor:
        return self.input(x)

    def loop_weights(self) -> CellWeights | None:
        read, recurrent = self.read, self.recurrent
        linear = unmodified(read, Linear, nn.Linear) and unmodified(recurrent, Linear, nn.Linear)
        if not (linear and unmodified(self, GatedController)) or read.bias is not None:
            return None
        return CellWeights(read.weight, recurrent.weight, recurrent.bias)

    def forward(
        self, projected: Tensor, read: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        return cell_step(projected + self.read(read), self.recurrent(hidden), hidden, cell)


class CellController(Controller):
    """A user's module, called like :class:`torch.nn.GRUCell` or :class:`torch.nn.LSTMCell`."""

    def __init__(self, cell: nn.Module, width: int, size: int, **factory: Any) -> None:
        super().__init__(size, size, size if _carries_pair(cell, width, size, factory) else 0)
        self.cell = cell

    def forward(
        self, projected: Tensor, read: Tensor, hidden: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        joined = torch.cat([projected, read], 1)
        if self.cell_size:
            return self.cell(joined, (hidden, cell))
        return self.cell(joined, hidden), cell


def _carries_pair(cell: nn.Module, width: int, size: int, factory: dict[str, Any]) -> bool:
    """Call the cell on zeros to learn whether its state is one tensor or two."""
    like = next(cell.parameters(), torch.empty(0, **factory))
    x, hidden = like.new_zeros(3, width), like.new_zeros(3, size)
    modes = {module: module.training for module in cell.modules()}
    outcomes = []
    for pair in (False, True):
        try:
            with torch.no_grad():
                result = cell.eval()(x, (hidden, hidden) if pair else hidden)
            shapes = [tuple(part.shape) for part in (result if pair else [result])]
            if shapes == [(3, size)] * (1 + pair):
                return pair
            outcomes.append(f"shapes {shapes} for 3 rows")
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            outcomes.append(repr(error))
        finally:
            for module, training in modes.items():
                module.training = training
    raise ValueError(
        f"expected a controller that maps (rows, {width}) and a state of width {size} to the next "
        f"state, got {outcomes[0]} with one state tensor and {outcomes[1]} with two; build it like "
        f"nn.GRUCell({width}, {size}), as its input is [x, previous read]"
    )


def build_controller(
    choice: str | nn.Module | None,
    input_size: int,
    read_size: int,
    size: int,
    limited: bool,
    **factory: Any,
) -> Controller:
    """The controller for a layer's ``controller`` argument. ``limited`` is for ``None``."""
    if choice is None:
        return NoController(input_size) if limited else Controller(input_size)
    if isinstance(choice, nn.Module):
        return CellController(choice, input_size + read_size, size, **factory)
    if choice in ("lstm", "gru"):
        return GatedController(choice == "lstm", input_size, read_size, size, **factory)
    raise ValueError(
        f'expected controller "auto", "lstm", "gru", a cell module or None, got {choice!r}'
    )
