"""The loop that feeds a model its own predictions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from memmods.graph import Frame
from memmods.graph.edges import edge_count, to_sparse_square, to_square
from memmods.models.decoder import Decoder, Prediction
from memmods.models.step import Infer, State, step
from memmods.ops.recurrence import split_time

PIECE_EDGES = 2**14  # seen frames are read in pieces of about this many edges


class Forecast(NamedTuple):
    """The frames that follow those given."""

    trajectory: Tensor
    """``(batch, steps, entities, features)`` in the caller's units; 0 where not ``mask``."""
    relations: Tensor
    """``(batch, steps, sender, receiver, edge_types)``: the prior that led into each frame.
    With ``neighbours`` it is a sparse tensor."""
    mask: Tensor
    """``(batch, steps, entities)``: which entities are present."""

    def by_sample(self, samples: int) -> "Forecast":
        """Split the first axis into samples and batch."""
        size = len(self.mask) // samples

        def split(x: Tensor) -> Tensor:
            if x.is_sparse:  # which has no views
                return torch.stack([x.narrow_copy(0, n * size, size) for n in range(samples)])
            return x.unflatten(0, (samples, size))

        return Forecast(*map(split, self))


torch.serialization.add_safe_globals([Forecast])


@dataclass
class Rollout:
    """A model's parts, and the state that the frames so far have left them in.

    ``follow`` gives the changes from a prediction's last step. If they cover several steps, they
    are renewed only when they run out.
    """

    frame: Frame
    infer: Infer
    decoder: Decoder
    follow: Callable[[Prediction], Tensor]
    state: State = field(default_factory=State)

    def observe(self, x: Tensor, mask: Tensor | None) -> None:
        """Take in normalised frames, the last of which is a step."""
        self.output, self.state = step(self.frame, self.infer, self.decoder, x, mask, self.state)
        self.context = self.frame.split(x[:, -1:])[1]

    def observe_in_pieces(self, x: Tensor, mask: Tensor | None) -> None:
        """The same, holding only a few frames' edges at a time."""
        batch, _, entities, _ = x.shape
        length = self.frame.stride * max(
            PIECE_EDGES // (batch * edge_count(entities, self.frame.neighbours) + 1), 1
        )
        for piece in split_time([x, mask], length, dim=1):
            self.observe(*piece)

    def run(
        self,
        steps: int,
        arrivals: Tensor | None = None,
        stays: Tensor | None = None,
        context: Tensor | None = None,
        on_arrival: Callable[[int, Tensor], None] | None = None,
    ) -> Forecast:
        """The next ``steps`` normalised frames.

        Finite ``arrivals`` replace predictions, and entities leave where ``stays`` is false.
        Finite ``context`` replaces the last seen. It has a frame for each step, or one for all.
        ``on_arrival`` is told each step that has been taken in, and whose frames were known in it.
        """
        stride, pieces, graphs = self.frame.stride, [], []
        pending = known = None
        changing = self.frame.context and context is not None and context.shape[1] > 1
        for done in range(0, steps, stride):
            if pending is None or pending.shape[1] < stride or changing:
                pending = self._next_frames()
            elif known is not None:
                pending = torch.where(
                    known.unsqueeze(-1), self._next_frames()[:, : pending.shape[1]], pending
                )
            x, pending = pending[:, :stride], pending[:, stride:]
            present = self.output.scene.mask
            mask = torch.ones_like(x[..., 0], dtype=torch.bool)
            if present is not None:
                mask = mask & present[:, -1:]
            if arrivals is not None:
                known = arrivals[:, done, None].isfinite().all(-1)
                x, mask = torch.where(known.unsqueeze(-1), arrivals[:, done, None], x), mask | known
            if stays is not None:
                mask = mask & stays[:, done, None]
            pieces.append((x, mask))
            graphs += [self._relations()] * stride
            if done + stride < steps:
                x = self._with_context(x, context, done * bool(changing))
                self.observe(x, None if present is None and stays is None else mask)
            if on_arrival and known is not None and known.any():
                on_arrival(done, known)
        x, mask = (torch.cat(parts, 1)[:, :steps] for parts in zip(*pieces, strict=True))
        return Forecast(x, torch.cat(graphs[:steps], 1), mask)

    def _with_context(self, x: Tensor, context: Tensor | None, first: int) -> Tensor:
        if not self.frame.context:
            return x
        now = self.context
        if context is not None:
            given = context[:, first : first + x.shape[1]][:, -1:]
            now = given.where(given.isfinite(), now)
        return torch.cat([x, now.expand(-1, x.shape[1], -1, -1)], -1)

    def _next_frames(self) -> Tensor:
        change = self.follow(self.output.prediction)
        return self.frame.advance(self.output.scene.origin[:, -1], change).transpose(1, 2)

    def _relations(self) -> Tensor:
        present, senders = self.output.scene.edge_mask, self.output.scene.senders
        probabilities = self.output.prior[:, -1:].detach().softmax(-1)
        if senders is not None:
            return to_sparse_square(probabilities, senders[:, -1:])
        return to_square(probabilities, None if present is None else present[:, -1:])
