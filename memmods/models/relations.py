"""Where a model's relations come from. Logits are ``(batch, time, receiver, other, type)``."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from memmods.graph.edges import edge_mask
from memmods.graph.encoder import EdgeEncoder
from memmods.graph.frames import Scene
from memmods.models.recurrent import EntityLSTM


class Belief(NamedTuple):
    """Relation logits, and the state of each edge that they were read from."""

    logits: Tensor
    context: Tensor | None = None


class RelationSource(nn.Module, ABC):
    """Infers relations from a scene."""

    dynamic = True  # false if one relation is read from all the frames at once

    @abstractmethod
    def forward(self, scene: Scene) -> tuple[Belief, Tensor]:
        """The prior, and the logits of the posterior, which sees the whole scene."""

    @abstractmethod
    def causal(self, scene: Scene, state: Any) -> tuple[Belief, Any]:
        """The belief at each step, from that step and earlier ones."""

    def track(self, scene: Scene, state: Any) -> tuple[Belief, Any]:
        """The belief that a forecast acts on."""
        return self.causal(scene, state)


class DynamicRelations(RelationSource):
    """Eq 8 and 9: a recurrent prior. The posterior adds an LSTM that runs backwards in time."""

    def __init__(
        self,
        encoder: EdgeEncoder,
        recurrence: nn.Module,
        reverse: EntityLSTM,
        prior_head: nn.Module,
        posterior_head: nn.Module,
    ) -> None:
        super().__init__()
        self.encoder, self.recurrence, self.reverse = encoder, recurrence, reverse
        self.prior_head, self.posterior_head = prior_head, posterior_head

    def embed(self, scene: Scene) -> tuple[Tensor, Tensor | None]:
        """Edge embeddings and their mask, with edges on one axis, as the recurrence takes them."""
        edges = self.encoder(scene.nodes, scene.edges, scene.edge_mask).flatten(2, 3)
        return edges, None if scene.edge_mask is None else scene.edge_mask.flatten(2)

    def _prior(self, scene: Scene, past: Tensor) -> Belief:
        entities = scene.nodes.shape[2]
        past = past.unflatten(2, (entities, entities - 1))
        return Belief(self.prior_head(past), past)

    def look_back(self, scene: Scene, after: Any) -> Any:
        """Carry the reverse LSTM's state from the end of ``scene`` to its start."""
        edges, present = self.embed(scene)
        return self.reverse(edges, after, present)[1]

    def infer(self, scene: Scene, before: Any, after: Any) -> tuple[Belief, Tensor, Any]:
        """Prior and posterior of a piece, between two states, and the prior's state at its end."""
        edges, present = self.embed(scene)
        past, before = self.recurrence(edges, before, mask=present)
        future, _ = self.reverse(edges, after, present)
        prior = self._prior(scene, past)
        posterior = self.posterior_head(torch.cat([past, future], -1))
        return prior, posterior.reshape(prior.logits.shape), before

    def forward(self, scene: Scene) -> tuple[Belief, Tensor]:
        return self.infer(scene, None, None)[:2]

    def causal(self, scene: Scene, state: Any) -> tuple[Belief, Any]:
        edges, present = self.embed(scene)
        past, state = self.recurrence(edges, state, mask=present)
        return self._prior(scene, past), state


class WindowSummary(nn.Module):
    """The paper's static encoder: each entity's last ``window`` frames as one long feature.

    A shorter past is padded with its first frame, as in the public dNRI code.
    """

    def __init__(self, encoder: EdgeEncoder, window: int) -> None:
        super().__init__()
        self.encoder, self.window = encoder, window

    def forward(self, scene: Scene, state: Any, last_only: bool) -> tuple[Tensor, Any]:
        mask = scene.mask
        if mask is None:
            mask = torch.ones_like(scene.nodes[..., 0], dtype=torch.bool)
        frames = torch.cat([scene.nodes, mask.unsqueeze(-1)], -1)
        if state is None:
            state = frames[:, :1].expand(-1, self.window - 1, -1, -1)
        frames = torch.cat([state, frames], 1)
        windows = frames.unfold(1, self.window, 1)[:, -1 if last_only else 0 :]
        nodes = rearrange(windows[..., :-1, :], "... feature window -> ... (window feature)")
        present = edge_mask(windows[..., -1, :].any(-1))
        return self.encoder(nodes, None, present), frames[:, frames.shape[1] - self.window + 1 :]


class MeanSummary(nn.Module):
    """The default static encoder: the mean of each edge's embeddings so far, at any length."""

    def __init__(self, encoder: EdgeEncoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, scene: Scene, state: Any, last_only: bool) -> tuple[Tensor, Any]:
        edges = self.encoder(scene.nodes, scene.edges, scene.edge_mask)
        edges = nn.functional.pad(edges, (0, 1), value=1)
        if scene.edge_mask is not None:
            edges = edges * scene.edge_mask.unsqueeze(-1)
        totals = edges.cumsum(1) + (0 if state is None else state)
        totals = totals[:, -1 if last_only else 0 :]
        return totals[..., :-1] / totals[..., -1:].clamp(min=1), totals[:, -1:]


class StaticRelations(RelationSource):
    """One posterior for a whole window, under a fixed prior."""

    dynamic = False
    log_prior: Tensor

    def __init__(self, summary: nn.Module, head: nn.Module, prior: Tensor) -> None:
        super().__init__()
        self.summary, self.head = summary, head
        self.register_buffer("log_prior", prior.log(), persistent=False)
        self.reevaluate = False

    def _logits(self, scene: Scene, state: Any, last_only: bool) -> tuple[Tensor, Any]:
        edges, state = self.summary(scene, state, last_only)
        return self.head(edges).expand(-1, scene.nodes.shape[1], -1, -1, -1), state

    def forward(self, scene: Scene) -> tuple[Belief, Tensor]:
        posterior, _ = self._logits(scene, None, last_only=True)
        return Belief(self.log_prior.expand_as(posterior)), posterior

    def causal(self, scene: Scene, state: Any) -> tuple[Belief, Any]:
        logits, state = self._logits(scene, state, last_only=False)
        return Belief(logits), state

    def track(self, scene: Scene, state: Any) -> tuple[Belief, Any]:
        if state is not None and not self.reevaluate:
            return Belief(state), state
        logits, state = self._logits(scene, state, last_only=True)
        return Belief(logits), state if self.reevaluate else logits[:, -1:]


class FixedRelations(RelationSource):
    """Every edge has one known type out of two: 1 is a full graph, 0 an empty one."""

    logits: Tensor

    def __init__(self, edge_type: int) -> None:
        super().__init__()
        self.register_buffer("logits", 1e4 * (torch.eye(2)[edge_type] - 1), persistent=False)

    def forward(self, scene: Scene) -> tuple[Belief, Tensor]:
        belief, _ = self.causal(scene, None)
        return belief, belief.logits

    def causal(self, scene: Scene, state: None) -> tuple[Belief, None]:
        batch, time, entities, _ = scene.nodes.shape
        return Belief(self.logits.expand(batch, time, entities, entities - 1, 2)), None
