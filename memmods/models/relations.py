"""Where a model's relations come from. Logits are ``(batch, time, receiver, other, type)``."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from memmods.graph import Scene
from memmods.graph.blocks import EntityLSTM
from memmods.graph.encoder import EdgeEncoder
from memmods.memory import MemoryTrace
from memmods.models.decoder import Edges

Weigh = Callable[[Tensor], Tensor]
"""Turns logits into the weights that a decoder takes."""


class Prior(NamedTuple):
    """Relation logits, and the state of each edge that they were read from."""

    logits: Tensor
    context: Tensor | None = None


class Relations(NamedTuple):
    """The logits of the prior and of the posterior, and the edges that the decoder is given."""

    prior: Tensor
    posterior: Tensor
    edges: Edges


def most_probable(logits: Tensor) -> Tensor:
    """One-hot weights of each edge's likeliest type."""
    return torch.zeros_like(logits).scatter_(-1, logits.argmax(-1, keepdim=True), 1)


def sampled(logits: Tensor) -> Tensor:
    """One-hot weights of a type drawn for each edge."""
    return nn.functional.gumbel_softmax(logits, hard=True)


class RelationSource(nn.Module, ABC):
    """Infers relations from a scene.

    Attributes:
        divisible: Whether a scene can be given in pieces, with the state carried between them.
        learned_prior: Whether the prior is learned rather than fixed.
        context_size: Width of the prior's context.
    """

    divisible = True
    learned_prior = False
    context_size = 0

    @abstractmethod
    def causal(self, scene: Scene, state: Any) -> tuple[Prior, Any]:
        """The estimate at each step, from that step and earlier ones."""

    def forward(self, scene: Scene, state: Any, after: Any = None) -> tuple[Prior, Tensor, Any]:
        """The prior, the posterior's logits and the next state. ``after`` is from `look_back`."""
        prior, state = self.causal(scene, state)
        return prior, prior.logits, state

    def look_back(self, scene: Scene, after: Any) -> Any:
        """What the posterior of an earlier piece needs of ``scene`` and of all that follows it."""

    def for_training(
        self, scene: Scene, state: Any, weigh: Weigh, after: Any = None
    ) -> tuple[Relations, Any]:
        """Relations whose edges come from the posterior."""
        prior, posterior, state = self(scene, state, after)
        edges = Edges(weigh(posterior), most_probable(prior.logits), prior.context)
        return Relations(prior.logits, posterior, edges), state

    def for_forecast(self, scene: Scene, state: Any, weigh: Weigh) -> tuple[Relations, Any]:
        """Relations whose edges depend on no later frame."""
        (logits, context), state = self._forecast_prior(scene, state)
        weights = weigh(logits)
        return Relations(logits, logits, Edges(weights, weights, context)), state

    def trace(self, scene: Scene) -> MemoryTrace:
        """Where the relation memory reads and writes."""
        raise TypeError("this model has no relation memory to trace; build a MemDNRI with one")

    def _forecast_prior(self, scene: Scene, state: Any) -> tuple[Prior, Any]:
        return self.causal(scene, state)


class DynamicRelations(RelationSource):
    """Eq 8 and 9: a recurrent prior. The posterior adds an LSTM that runs backwards in time."""

    learned_prior = True

    def __init__(
        self,
        encoder: EdgeEncoder,
        recurrence: Any,
        reverse: EntityLSTM,
        prior_head: nn.Module,
        posterior_head: nn.Module,
        context_size: int,
    ) -> None:
        super().__init__()
        self.encoder, self.recurrence, self.reverse = encoder, recurrence, reverse
        self.prior_head, self.posterior_head = prior_head, posterior_head
        self.context_size = context_size

    def causal(self, scene: Scene, state: Any) -> tuple[Prior, Any]:
        edges, flags = self._embed(scene)
        past, state = self.recurrence(edges, state, **flags)
        return self._prior(scene, past), state

    def forward(self, scene: Scene, state: Any, after: Any = None) -> tuple[Prior, Tensor, Any]:
        edges, flags = self._embed(scene)
        past, state = self.recurrence(edges, state, **flags)
        future, _ = self.reverse(edges, after, **flags)
        prior = self._prior(scene, past)
        posterior = self.posterior_head(torch.cat([past, future], -1))
        return prior, posterior.reshape(prior.logits.shape), state

    def look_back(self, scene: Scene, after: Any) -> Any:
        edges, flags = self._embed(scene)
        return self.reverse(edges, after, **flags)[1]

    def _embed(self, scene: Scene) -> tuple[Tensor, dict[str, Tensor]]:
        """Edge embeddings with their mask and resets, on one axis, as the recurrence takes them."""
        edges = self.encoder(scene.nodes, scene.edges, scene.mask, scene.senders).flatten(2, 3)
        flags = {"mask": scene.edge_mask, "reset": scene.rewired}
        return edges, {name: x.flatten(2) for name, x in flags.items() if x is not None}

    def _prior(self, scene: Scene, past: Tensor) -> Prior:
        past = past.unflatten(2, _edge_shape(scene)[2:])
        return Prior(self.prior_head(past), past)


class MemoryRelations(DynamicRelations):
    """RelMem: the recurrence is a ``SharedAddressedMemory`` with one writer for each edge."""

    def trace(self, scene: Scene) -> MemoryTrace:
        edges, flags = self._embed(scene)
        return self.recurrence.trace(edges, **flags)


class StaticRelations(RelationSource):
    """One posterior for a whole window, under a fixed prior.

    ``summary`` maps a scene, its state and ``last_only`` to edge embeddings and its next state.
    """

    divisible = False
    log_prior: Tensor

    def __init__(self, summary: nn.Module, head: nn.Module, prior: Tensor) -> None:
        super().__init__()
        self.summary, self.head = summary, head
        self.register_buffer("log_prior", prior.log(), persistent=False)
        self.reevaluate = False

    def _logits(self, scene: Scene, state: Any, last_only: bool) -> tuple[Tensor, Any]:
        edges, state = self.summary(scene, state, last_only)
        return self.head(edges).expand(-1, scene.nodes.shape[1], -1, -1, -1), state

    def forward(self, scene: Scene, state: Any, after: Any = None) -> tuple[Prior, Tensor, Any]:
        posterior, state = self._logits(scene, state, last_only=True)
        return Prior(self.log_prior.expand_as(posterior)), posterior, state

    def for_training(
        self, scene: Scene, state: Any, weigh: Weigh, after: Any = None
    ) -> tuple[Relations, Any]:
        prior, posterior, state = self(scene, state)
        weights = weigh(posterior[:, :1]).expand_as(posterior)  # one sample serves every step
        return Relations(prior.logits, posterior, Edges(weights, most_probable(posterior))), state

    def causal(self, scene: Scene, state: Any) -> tuple[Prior, Any]:
        logits, state = self._logits(scene, state, last_only=False)
        return Prior(logits), state

    def _forecast_prior(self, scene: Scene, state: Any) -> tuple[Prior, Any]:
        if state is not None and not self.reevaluate:
            return Prior(state), state
        logits, state = self._logits(scene, state, last_only=True)
        return Prior(logits), state if self.reevaluate else logits[:, -1:]


class FixedRelations(RelationSource):
    """Every edge has one known type out of two: 1 is a full graph, 0 an empty one."""

    logits: Tensor

    def __init__(self, edge_type: int) -> None:
        super().__init__()
        self.register_buffer("logits", 1e4 * (torch.eye(2)[edge_type] - 1), persistent=False)

    def causal(self, scene: Scene, state: None) -> tuple[Prior, None]:
        return Prior(self.logits.expand(*_edge_shape(scene), 2)), None


def _edge_shape(scene: Scene) -> tuple[int, ...]:
    batch, time, entities, _ = scene.nodes.shape
    return batch, time, entities, entities - 1 if scene.senders is None else scene.senders.shape[3]
