"""The training pass over true frames: whole, in recomputed pieces, or partly free-running."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from memmods.graph.edges import edge_mask
from memmods.graph.frames import Frame, Scene
from memmods.models.decoders import Edges, Prediction
from memmods.models.inputs import frames_of
from memmods.models.relations import Belief, DynamicRelations, RelationSource
from memmods.models.rollout import Rollout, most_probable

WHOLE_EDGES = 400_000  # over all steps and rows; a larger batch is recomputed in pieces
PIECE_EDGES = 2**16


class Pass(NamedTuple):
    """What the ELBO needs of every step."""

    scene: Scene
    prediction: Prediction
    prior: Tensor
    posterior: Tensor


@dataclass
class Passes:
    """Runs a model's parts over normalised frames whose first and last are steps.

    Attributes:
        weigh: Turns posterior logits into the weights that the decoder takes.
        forced: How many true frames the decoder gets before its own, or ``None`` for all.
    """

    frame: Frame
    source: RelationSource
    decoder: nn.Module
    weigh: Callable[[Tensor], Tensor]
    forced: int | None

    def __call__(self, x: Tensor, mask: Tensor | None) -> Pass:
        batch, time, entities, _ = x.shape
        edges = batch * entities * (entities - 1)
        large = edges * time // self.frame.stride > WHOLE_EDGES
        if large and isinstance(self.source, DynamicRelations):
            return self._in_pieces(self.source, x, mask, max(PIECE_EDGES // edges, 1))
        scene, _ = self.frame.observe(x, mask, None)
        prior, posterior = self.source(scene)
        if self.forced is None or self.forced >= time:
            prediction, _ = self._decode(scene, prior, posterior, None)
        else:
            prediction = self._run_free(scene, self.weigh(posterior[:, :1]), x, mask, self.forced)
        return Pass(scene, prediction, prior.logits, posterior)

    def _decode(
        self, scene: Scene, prior: Belief, posterior: Tensor, state: Any
    ) -> tuple[Prediction, Any]:
        weights = self.weigh(posterior if self.source.dynamic else posterior[:, :1])
        causal = most_probable(prior.logits if self.source.dynamic else posterior)
        edges = Edges.within(scene, weights.expand_as(posterior), causal, prior.context)
        prediction, state = self.decoder(scene, edges, state)
        return prediction, state

    def _run_free(
        self, scene: Scene, weights: Tensor, x: Tensor, mask: Tensor | None, forced: int
    ) -> Prediction:
        def believe(now: Scene, state: None) -> tuple[Belief, None]:
            return Belief(weights.expand(-1, now.nodes.shape[1], -1, -1, -1)), None

        rollout = Rollout(self.frame, believe, self.decoder, pick=lambda held: held)
        early = rollout.see(*frames_of(x, mask, 0, forced))
        given = stays = None
        if mask is not None:
            # An entity's first frame cannot be predicted. The last prediction is fed to nothing.
            stays = nn.functional.pad(mask[:, forced:], (0, 0, 0, 1), value=True)
            given = nn.functional.pad(x[:, forced:], (0, 0, 0, 0, 0, 1), value=torch.nan)
            given = given.masked_fill(mask[:, forced - 1 :].unsqueeze(-1), torch.nan)
        frames = rollout.run(x.shape[1] - forced + 1, given, stays).trajectory
        late = self.frame.change(scene.origin[:, forced:], frames[:, 1:].unsqueeze(-2))
        return Prediction(torch.cat([early.change, late], 1))

    def _in_pieces(
        self, source: DynamicRelations, x: Tensor, mask: Tensor | None, steps: int
    ) -> Pass:
        """Keep only the states between pieces, and compute the rest again in the backward pass."""
        length = steps * self.frame.stride
        ends = list(range(x.shape[1], 0, -length))[::-1]
        pieces = [frames_of(x, mask, max(end - length, 0), end) for end in ends]
        tracks = [None]
        for piece in pieces[:-1]:
            tracks.append(self.frame.observe(*piece, tracks[-1])[1])

        def look_back(number: int, after: Any) -> Any:
            return source.look_back(self.frame.observe(*pieces[number], tracks[number])[0], after)

        def go_on(number: int, before: Any, after: Any, decoder: Any) -> tuple[Any, ...]:
            scene, _ = self.frame.observe(*pieces[number], tracks[number])
            prior, posterior, before = source.infer(scene, before, after)
            prediction, decoder = self._decode(scene, prior, posterior, decoder)
            return before, decoder, scene.origin, prior.logits, posterior, *prediction

        afters = [None]
        for number in range(len(pieces) - 1, 0, -1):
            afters.append(checkpoint(look_back, number, afters[-1], use_reentrant=False))
        before = decoder = None
        results = []
        for number, after in enumerate(reversed(afters)):
            before, decoder, *result = checkpoint(
                go_on, number, before, after, decoder, use_reentrant=False
            )
            results.append(result)
        fields: list[Any] = [
            None if parts[0] is None else torch.cat(parts, 1)
            for parts in zip(*results, strict=True)
        ]
        origin, prior, posterior, *prediction = fields
        mask = None if mask is None else mask[:, :: self.frame.stride]
        scene = Scene(origin, origin, mask, edge_mask(mask))
        return Pass(scene, Prediction(*prediction), prior, posterior)
