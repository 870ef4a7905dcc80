"""The model of the MemDNRI paper (Gong et al. 2021), in the order of its section 4.

Where the paper is silent, this follows the public dNRI code. The parts that other recipes share
stand elsewhere: Eq 4 to 7 in ``graph/encoder.py``, Eq 8 and 9 in ``models/relations.py``, Eq 10 to
15 in ``ops``, and Eq 18 and 19 in ``graph/messages.py``.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from einops import rearrange
from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.checks import check_choice, check_count
from memmods.graph import AbsoluteFrame, Frame, Scene
from memmods.graph.blocks import EntityLSTM, mlp
from memmods.graph.edges import edge_mask, incoming_count, incoming_mean
from memmods.graph.encoder import EdgeEncoder
from memmods.graph.messages import TypedMessages
from memmods.memory import PerEntityMemory, SharedAddressedMemory
from memmods.models.decoder import Decoder, Edges, Prediction
from memmods.models.objective import Loss, Objective, Target, divergence, masked_mean
from memmods.models.recipes.base import Recipe
from memmods.models.relations import (
    DynamicRelations,
    MemoryRelations,
    RelationSource,
    StaticRelations,
)
from memmods.models.step import Output

Module = TypeVar("Module", bound=nn.Module)


@dataclass
class PaperRecipe(Recipe):
    """The published architecture and loss, with the sizes of section 4.5."""

    name = "paper"
    forced_frames = 10

    hidden_size: int = 256
    edge_size: int = 256
    relation_size: int = 64
    relation_pool: tuple[int, int] = (128, 16)
    entity_pool: tuple[int, int] = (32, 16)
    decoder: str = "recurrent"
    rounds: int = 1
    no_relation_prior: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.rounds = check_count("rounds", self.rounds)
        check_choice("decoder", self.decoder, ["recurrent", "mlp"])
        if self.decoder == "mlp" and self.rounds > 1:
            raise ValueError("several rounds pass between hidden states; use decoder='recurrent'")
        if (share := self.no_relation_prior) is not None:
            if not 0 < share < 1:
                raise ValueError(f"expected no_relation_prior between 0 and 1, got {share}")
            self.no_relation_prior = float(share)

    def build_frame(self) -> Frame:
        return AbsoluteFrame(self.features)

    def build_dynamic_relations(self, frame: Frame, memory: bool) -> RelationSource:
        """Sections 4.1 and 4.2: the prior, and the encoder that adds a reverse LSTM to it."""
        size, (slots, slot_size) = self.relation_size, self.relation_pool
        recurrence = (
            SharedAddressedMemory(
                self.edge_size, size, slots=slots, slot_size=slot_size, addressing="paper"
            )
            if memory
            else EntityLSTM(self.edge_size, size)
        )
        return (MemoryRelations if memory else DynamicRelations)(
            encoder=self._encoder(frame.node_size, frame.edge_size),
            recurrence=recurrence,
            reverse=EntityLSTM(self.edge_size, size, reverse=True),
            prior_head=self._head(size, 2 * size),
            posterior_head=self._head(2 * size, 2 * size),
        )

    def build_static_relations(self, frame: Frame, window: int) -> StaticRelations:
        summary = WindowSummary(self._encoder(window * frame.node_size, 0), window)
        head = self._head(self.edge_size, self.edge_size)
        return StaticRelations(summary, head, self._fixed_prior())

    def build_decoder(self, frame: Frame, source: RelationSource, memory: bool) -> Decoder:
        """Section 4.3."""
        if self.decoder == "recurrent":
            pool = self.entity_pool if memory else None
            return RecurrentDecoder(frame, self.hidden_size, self.edge_types, self.rounds, pool)
        if memory:
            raise ValueError(
                "the entity memory needs a recurrent decoder; "
                "pass decoder='recurrent' or entity_memory=False"
            )
        return MLPDecoder(frame, self.hidden_size, self.edge_types)

    def build_objective(self, frame: Frame, source: RelationSource, decoder: Decoder) -> Objective:
        """Section 4.4."""
        sparse = source.learned_prior and self.no_relation_prior is not None
        return PaperELBO(self._fixed_prior() if sparse else None)

    def _encoder(self, node_size: int, edge_size: int) -> EdgeEncoder:
        def tail(size: int) -> nn.Module:
            return nn.Sequential(_elu(), Linear(size, size), _elu(), FlatBatchNorm(size))

        return _xavier(EdgeEncoder(node_size, edge_size, self.edge_size, tail))

    def _head(self, input_size: int, size: int) -> nn.Module:
        return _xavier(mlp(input_size, size, size, self.edge_types, activation=_elu))

    def _fixed_prior(self) -> Tensor:
        none = self.no_relation_prior or 1 / self.edge_types
        return torch.tensor([none] + [(1 - none) / (self.edge_types - 1)] * (self.edge_types - 1))


class FlatBatchNorm(nn.BatchNorm1d):
    """Batch norm over every axis but the last."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view_as(input)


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
        if state is None:
            state = frames[:, :1].expand(-1, self.window - 1, -1, -1)
        frames = torch.cat([state, frames], 1)
        windows = frames.unfold(1, self.window, 1)[:, -1 if last_only else 0 :]
        nodes = rearrange(windows[..., :-1, :], "... feature window -> ... (window feature)")
        present = edge_mask(windows[..., -1, :].any(-1))
        return self.encoder(nodes, None, present), frames[:, frames.shape[1] - self.window + 1 :]


class CellState(NamedTuple):
    hidden: Tensor


class MessageCell(nn.Module):
    """Eq 20 as the public dNRI code has it: a GRU whose gates see messages, not its own state.

    The input is ``[messages, everything else]``.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.input_size, self.hidden_size = input_size, hidden_size
        self.from_messages = Linear(hidden_size, 3 * hidden_size, bias=False)
        self.from_input = Linear(input_size - hidden_size, 3 * hidden_size)

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        messages, x = x.tensor_split([self.hidden_size], -1)
        reset_m, keep_m, new_m = self.from_messages(messages).chunk(3, -1)
        reset_x, keep_x, new_x = self.from_input(x).chunk(3, -1)
        new = torch.addcmul(new_x, (reset_x + reset_m).sigmoid(), new_m).tanh()
        return torch.addcmul(new, (keep_x + keep_m).sigmoid(), hidden - new)

    def initial_state(self, batch: int, entities: int) -> CellState:
        """With :meth:`step`, this lets the cell stand where the entity memory would."""
        return CellState(self.from_input.weight.new_zeros(batch, entities, self.hidden_size))

    def step(self, x: Tensor, state: Any, mask: Tensor | None) -> tuple[Tensor, CellState]:
        new = self(x, state.hidden)
        return new, CellState(new if mask is None else new.where(mask.unsqueeze(-1), state.hidden))


class RecurrentDecoder(Decoder):
    """Eq 16 to 20: messages between hidden states drive a cell, which may control EntMem.

    ``pool`` is that memory's ``(slots, slot_size)``, or ``None`` for no memory.
    """

    def __init__(
        self, frame: Frame, size: int, edge_types: int, rounds: int, pool: tuple[int, int] | None
    ) -> None:
        super().__init__()
        self.rounds = rounds
        self.messages = TypedMessages(size, size, edge_types, torch.tanh_)
        inputs = size + frame.node_size
        self.recurrence: MessageCell | PerEntityMemory
        if pool is None:
            self.recurrence = MessageCell(inputs, size)
        else:
            cell = MessageCell(inputs + pool[1], size)
            self.recurrence = PerEntityMemory(
                inputs, size, slots=pool[0], slot_size=pool[1], controller=cell, addressing="paper"
            )
        self.output = _output_layers(size, size, frame)

    def forward(self, scene: Scene, edges: Edges, state: Any) -> tuple[Prediction, Any]:
        batch, time, entities, _ = scene.nodes.shape
        if state is None:
            state = self.recurrence.initial_state(batch, entities)
        senders = incoming_count(edges.weights, scene.edge_mask).unsqueeze(-1)
        weights = edges.weights / (senders * (edges.weights.shape[-1] - 1))
        masks = [None] * time if scene.mask is None else scene.mask.unbind(1)
        outputs = []
        for x, weight, mask in zip(scene.nodes.unbind(1), weights.split(1, 1), masks, strict=True):
            messages = self._pass_messages(state.hidden.unsqueeze(1), weight).squeeze(1)
            output, state = self.recurrence.step(torch.cat([messages, x], -1), state, mask)
            outputs.append(output)
        return Prediction(self.output(torch.stack(outputs, 1)).unsqueeze(-2)), state

    def _pass_messages(self, hidden: Tensor, weights: Tensor) -> Tensor:
        messages = self.messages(hidden, weights)
        for _ in range(1, self.rounds):
            messages = self.messages(hidden + messages, weights)
        return messages


class MLPDecoder(Decoder):
    """dNRI's decoder for particles: it sees the present frame alone, and sums its messages."""

    def __init__(self, frame: Frame, size: int, edge_types: int) -> None:
        super().__init__()
        self.messages = TypedMessages(frame.node_size, size, edge_types, torch.relu_)
        self.output = _output_layers(frame.node_size + size, size, frame)

    def forward(self, scene: Scene, edges: Edges, state: None) -> tuple[Prediction, None]:
        messages = self.messages(scene.nodes, edges.weights)
        return Prediction(self.output(torch.cat([scene.nodes, messages], -1)).unsqueeze(-2)), None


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


def _output_layers(input_size: int, size: int, frame: Frame) -> nn.Sequential:
    return mlp(input_size, size, size, frame.change_size, activation=nn.ReLU)


def _elu() -> nn.Module:
    return nn.ELU(inplace=True)


def _xavier(module: Module) -> Module:
    """Start every linear layer as the public code does."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear):
            nn.init.xavier_normal_(layer.weight)
            nn.init.constant_(layer.bias, 0.1)
    return module
