"""The model of the MemDNRI paper (Gong et al. 2021), in the order of its section 4.

Where the paper is silent, this follows the public dNRI code. The parts that other recipes share
stand elsewhere: Eq 4 to 7 in ``graph/encoder.py``, Eq 8 and 9 in ``models/relations.py``, Eq 10 to
15 in ``ops``, and Eq 18 and 19 in ``graph/messages.py``. Eq 16 and 20 are in ``decoders``.
"""

import math
from dataclasses import dataclass
from typing import Any, get_args

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from memmods.backends.linear import Linear
from memmods.checks import check_choice, check_count
from memmods.data.trajectories import spans, take_frames
from memmods.graph import AbsoluteFrame, Frame, Scene
from memmods.graph.blocks import EntityLSTM, mlp
from memmods.graph.edges import incoming_mean
from memmods.graph.encoder import EdgeEncoder, Tail
from memmods.memory import SharedAddressedMemory
from memmods.memory.core import InitialPool
from memmods.models.decoder import Decoder
from memmods.models.objective import Loss, Objective, Target, divergence, masked_mean
from memmods.models.recipes.base import Recipe
from memmods.models.recipes.paper.decoders import MemoryDecoder, MLPDecoder, RecurrentDecoder
from memmods.models.relations import (
    DynamicRelations,
    MemoryRelations,
    RelationSource,
    StaticRelations,
)
from memmods.models.step import Output


@dataclass
class PaperRecipe(Recipe):
    """The published architecture and loss, with the sizes of section 4.5."""

    name = "paper"

    hidden_size: int = 256
    edge_size: int = 256
    relation_size: int = 64
    relation_pool: tuple[int, int] = (128, 16)
    entity_pool: tuple[int, int] = (32, 16)
    decoder: str = "recurrent"
    rounds: int = 1
    no_relation_prior: float | None = None
    merge_size: int = 0  # the same as edge_size
    key_strength: bool = False
    initial_pool: InitialPool = "random_in_training"
    forced_frames: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.merge_size = self.merge_size or self.edge_size
        for name in "rounds", "merge_size", "forced_frames":
            setattr(self, name, check_count(name, getattr(self, name)))
        check_choice("key_strength", self.key_strength, [False, True])
        check_choice("initial_pool", self.initial_pool, get_args(InitialPool))
        check_choice("decoder", self.decoder, ["recurrent", "mlp"])
        if self.decoder == "mlp" and self.rounds > 1:
            raise ValueError("several rounds pass between hidden states; use decoder='recurrent'")
        if (share := self.no_relation_prior) is not None:
            if not 0 < share < 1:
                raise ValueError(f"expected no_relation_prior between 0 and 1, got {share}")
            self.no_relation_prior = float(share)

    def check_frame(self, frame: Any) -> None:
        super().check_frame(frame)
        if frame.neighbours is not None:
            raise ValueError("the paper recipe links every pair; give a frame without neighbours")

    def build_frame(self) -> Frame:
        return AbsoluteFrame(self.features, context=self.context)

    def build_dynamic_relations(self, frame: Frame, memory: bool) -> RelationSource:
        """Sections 4.1 and 4.2: the prior, and the encoder that adds a reverse LSTM to it."""
        size = self.relation_size
        recurrence = self._relation_memory() if memory else EntityLSTM(self.edge_size, size)
        context_size = self.merge_size if memory else size
        return (MemoryRelations if memory else DynamicRelations)(
            encoder=self._encoder(frame.node_size, frame.edge_size),
            recurrence=recurrence,
            reverse=EntityLSTM(self.edge_size, size, reverse=True),
            prior_head=self._head(context_size, 2 * size),
            posterior_head=self._head(context_size + size, 2 * size),
            context_size=context_size,
        )

    def build_static_relations(self, frame: Frame, window: int) -> StaticRelations:
        summary = WindowSummary(self._encoder(window * frame.node_size, 0), window)
        head = self._head(self.edge_size, self.edge_size)
        return StaticRelations(summary, head, self._fixed_prior())

    def build_decoder(self, frame: Frame, source: RelationSource, memory: bool) -> Decoder:
        """Section 4.3."""
        sizes = frame, self.hidden_size, self.edge_types
        options = self._memory_options(self.entity_pool) if memory else None
        if self.decoder == "mlp":
            return MLPDecoder(*sizes, options)
        if options is None:
            return RecurrentDecoder(*sizes, self.rounds)
        return MemoryDecoder(*sizes, self.rounds, options)

    def build_objective(self, frame: Frame, source: RelationSource, decoder: Decoder) -> Objective:
        """Section 4.4."""
        sparse = source.learned_prior and self.no_relation_prior is not None
        return PaperELBO(self._fixed_prior() if sparse else None)

    def training_frames(self) -> int:
        return self.forced_frames

    def _relation_memory(self) -> nn.Module:
        options, width = self._memory_options(self.relation_pool), self.merge_size
        memory = SharedAddressedMemory(
            self.edge_size, self.relation_size, output_size=width, **options
        )
        # A layer's own merge MLP is only as wide as its controller.
        read_and_query = memory.slot_size + self.relation_size
        memory.merge = mlp(read_and_query, width, width, activation=nn.ELU)
        return memory

    def _memory_options(self, pool: tuple[int, int]) -> dict[str, Any]:
        rule = {"addressing": "paper", "key_strength": self.key_strength}
        return {"slots": pool[0], "slot_size": pool[1], "initial_pool": self.initial_pool, **rule}

    def _encoder(self, node_size: int, edge_size: int) -> EdgeEncoder:
        return _xavier(EdgeEncoder(node_size, edge_size, self.edge_size, BatchNormTail))

    def _head(self, input_size: int, size: int) -> nn.Module:
        return _xavier(mlp(input_size, size, size, self.edge_types, activation=_elu))

    def _fixed_prior(self) -> Tensor:
        none = self.no_relation_prior or 1 / self.edge_types
        return torch.tensor([none] + [(1 - none) / (self.edge_types - 1)] * (self.edge_types - 1))


class BatchNormTail(Tail):
    """The rest of a two-layer MLP, and batch norm over the rows that are present."""

    def __init__(self, size: int) -> None:
        super().__init__(_elu(), Linear(size, size), _elu(), FlatBatchNorm(size))

    def forward(self, x: Tensor, present: Tensor | None = None) -> Tensor:
        if present is None or not self.training:
            return super().forward(x)
        rows = super().forward(x[present])
        return rows.new_zeros(x.shape).index_put((present,), rows)


class FlatBatchNorm(nn.BatchNorm1d):
    """Batch norm over every axis but the last. A single row has no variance, and sets nothing."""

    def forward(self, input: Tensor) -> Tensor:
        rows = input.flatten(0, -2)
        if len(rows) > 1:
            return super().forward(rows).view_as(input)
        state = {name: buffer.clone() for name, buffer in self.named_buffers()}
        mean, variance = state["running_mean"], state["running_var"]
        return batch_norm(rows, mean, variance, self.weight, self.bias).view_as(input)


class WindowSummary(nn.Module):
    """NRI's static encoder: each entity's last ``window`` frames as one long feature.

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
        first, end = spans(mask)
        if state is None:
            time = torch.arange(1 - self.window, frames.shape[1], device=frames.device)
            frames = take_frames(frames, time.maximum(first[:, None]))
        else:
            frames = torch.cat([state, frames], 1)
        state = frames[:, frames.shape[1] - self.window + 1 :]
        if last_only:
            time = torch.arange(self.window, device=frames.device)
            frames = take_frames(frames, time + (end[:, None] - 1).clamp(min=0))
        windows = frames.unfold(1, self.window, 1)
        nodes = rearrange(windows[..., :-1, :], "... feature window -> ... (window feature)")
        return self.encoder(nodes, None, windows[..., -1, :].any(-1)), state


class PaperELBO(Objective):
    """Eq 1 with a Gaussian of fixed variance (Eq 17), averaged as in the public dNRI code.

    With ``marginal``, half of the KL term holds each frame's mean posterior to that distribution.
    """

    VARIANCE = 5e-5
    marginal: Tensor | None

    def __init__(self, marginal: Tensor | None = None) -> None:
        super().__init__()
        self.register_buffer("marginal", marginal, persistent=False)

    def forward(self, frame: Frame, output: Output, target: Target) -> Loss:
        scene, prediction, prior, posterior = output
        error = (prediction.change - target.change).square().sum(-1)
        constant = 0.5 * math.log(2 * math.pi * self.VARIANCE)
        nll = masked_mean(error / (2 * self.VARIANCE) + constant, target.known)
        posterior = posterior.log_softmax(-1)
        kl = masked_mean(divergence(posterior, prior.log_softmax(-1)), scene.edge_mask)
        if self.marginal is not None:
            present = None if scene.edge_mask is None else scene.edge_mask.flatten(2)[:, :, None]
            mean = incoming_mean(posterior.exp().flatten(2, 3).unsqueeze(2), present)
            drift = divergence((mean + 1e-16).log(), self.marginal.log())
            kl = (kl + masked_mean(drift, None if present is None else present.any(-1))) / 2
        return Loss(nll + kl, nll, kl)


def _elu() -> nn.Module:
    return nn.ELU(inplace=True)


def _xavier[Module: nn.Module](module: Module) -> Module:
    """Start every linear layer as the public code does."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            nn.init.constant_(layer.bias, 0.1)
    return module
