"""The training pass over true frames: whole, in recomputed pieces, or partly free-running."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from memmods.graph import Frame, Scene
from memmods.graph.edges import edge_count, edge_mask
from memmods.models.decoder import Decoder, Edges, Prediction
from memmods.models.inputs import frames_of
from memmods.models.relations import Relations, RelationSource, Weigh
from memmods.models.rollout import Rollout
from memmods.models.step import Output, State, step
from memmods.ops.recurrence import split_time

WHOLE_EDGES = 400_000  # over all steps and rows; a larger batch is recomputed in pieces
PIECE_EDGES = 2**16


@dataclass
class TeacherForcing:
    """Runs a model's parts over normalised frames whose first and last are steps.

    Attributes:
        forced: How many true frames the decoder gets before its own, or ``None`` for all.
    """

    frame: Frame
    source: RelationSource
    decoder: Decoder
    weigh: Weigh
    forced: int | None

    def __call__(self, x: Tensor, mask: Tensor | None) -> Output:
        batch, time, entities, _ = x.shape
        edges = batch * edge_count(entities, self.frame.neighbours)
        most = WHOLE_EDGES if self.frame.neighbours is None else 2 * PIECE_EDGES
        if self.forced is not None and self.forced < time:
            return self._free_running(x, mask, self.forced)
        if self.source.divisible and edges * time // self.frame.stride > most:
            return self._in_pieces(x, mask, self.frame.stride * max(PIECE_EDGES // edges, 1))
        return self._step(x, mask, State())[0]

    def _step(
        self, x: Tensor, mask: Tensor | None, state: State, after: Any = None
    ) -> tuple[Output, State]:
        infer = partial(self.source.for_training, weigh=self.weigh, after=after)
        return step(self.frame, infer, self.decoder, x, mask, state)

    def _free_running(self, x: Tensor, mask: Tensor | None, forced: int) -> Output:
        """Infer static relations from all the true frames, and decode from the first few alone."""
        scene, _ = self.frame.see(x, mask, None)
        (prior, posterior, edges), _ = self.source.for_training(scene, None, self.weigh)

        def held(now: Scene, state: None) -> tuple[Relations, None]:
            weights = edges.weights[:, : now.nodes.shape[1]]
            return Relations(prior, posterior, Edges(weights, weights)), None

        rollout = Rollout(self.frame, held, self.decoder, lambda guess: guess.last(direct=False))
        rollout.observe(*frames_of(x, mask, forced))
        early = rollout.output.prediction.change
        arrivals = stays = None
        later, context = self.frame.split(
            nn.functional.pad(x[:, forced:], (0, 0, 0, 0, 0, 1), value=torch.nan)
        )
        if mask is not None:
            # An entity's first frame cannot be predicted. The last prediction is fed to nothing.
            stays = nn.functional.pad(mask[:, forced:], (0, 0, 0, 1), value=True)
            arrivals = later.masked_fill(mask[:, forced - 1 :].unsqueeze(-1), torch.nan)
        frames = rollout.run(x.shape[1] - forced + 1, arrivals, stays, context).trajectory
        late = self.frame.change(scene.origin[:, forced:], frames[:, 1:].unsqueeze(-2))
        return Output(scene, Prediction(torch.cat([early, late], 1)), prior, posterior)

    def _in_pieces(self, x: Tensor, mask: Tensor | None, length: int) -> Output:
        """Keep only the states between pieces, and compute the rest again in the backward pass."""
        pieces = split_time([x, mask], length, dim=1)
        graphs: list[Any] = []
        state, results = State(), []
        for piece, after in zip(pieces, self._look_back(pieces), strict=True):
            output, state = checkpoint(self._step, *piece, state, after, use_reentrant=False)
            graphs.append(output.scene.senders)
            tensors = vars(output.prediction).values()
            results.append((output.scene.origin, output.prior, output.posterior, *tensors))
        origin, prior, posterior, *fields = (torch.cat(x, 1) for x in zip(*results, strict=True))
        mask = None if mask is None else mask[:, :: self.frame.stride]
        senders = None if graphs[0] is None else torch.cat(graphs, 1)
        scene = Scene(origin, origin, mask, edge_mask(mask, senders), senders=senders)
        return Output(scene, type(output.prediction)(*fields), prior, posterior)

    def _look_back(self, pieces: list[tuple[Any, ...]]) -> list[Any]:
        """For each piece, what its posterior needs of the later ones."""
        frame_states = [None]
        for x, mask in pieces[:-1]:
            frame_states.append(self.frame.see(x, mask, frame_states[-1])[1])

        def look_back(number: int, after: Any) -> Any:
            x, mask = pieces[number]
            scene, _ = self.frame.see(x, mask, frame_states[number])
            return self.source.look_back(scene, after)

        afters = [None]
        for number in range(len(pieces) - 1, 0, -1):
            afters.append(checkpoint(look_back, number, afters[-1], use_reentrant=False))
        return afters[::-1]
