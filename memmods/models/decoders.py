"""The papers' decoders, and what every decoder takes and gives."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from memmods.graph.blocks import mlp
from memmods.graph.edges import incoming_count
from memmods.graph.frames import Frame, Scene
from memmods.graph.messages import TypedMessages
from memmods.memory import PerEntityMemory
from memmods.ops.linear import Linear


class Edges(NamedTuple):
    """Relations as a decoder takes them: ``(batch, time, receiver, other, ...)``."""

    weights: Tensor  # of each type, zero on absent edges; from the posterior while training
    causal: Tensor  # the same, but never from a later frame
    context: Tensor | None  # the prior's state

    @staticmethod
    def within(scene: Scene, weights: Tensor, causal: Tensor, context: Tensor | None) -> "Edges":
        """The edges of ``scene``, with absent ones switched off."""
        if scene.edge_mask is None:
            return Edges(weights, causal, context)
        present = scene.edge_mask.unsqueeze(-1)
        return Edges(weights * present, causal * present, context)


class Prediction(NamedTuple):
    """Changes from each step: ``(batch, time, entity, ahead, change_size)``."""

    change: Tensor
    forces: Tensor | None = None  # (batch, time, receiver, other, type, dimension), if they add
    outlook: Tensor | None = None  # a direct guess at many frames ahead
    noise: Tensor | None = None  # (batch, time, entity, 1), added to the step's log variance

    def last(self, direct: bool) -> Tensor:
        """What a forecast follows from the last step: its outlook if ``direct``, or its change."""
        change = self.outlook if direct else self.change
        assert change is not None
        return change[:, -1]


def _output_layers(input_size: int, size: int, frame: Frame) -> nn.Sequential:
    return mlp(input_size, size, size, frame.change_size, activation=nn.ReLU)


class MLPDecoder(nn.Module):
    """Predicts from the present frame alone, with summed messages."""

    def __init__(self, frame: Frame, size: int, edge_types: int) -> None:
        super().__init__()
        self.messages = TypedMessages(frame.node_size, size, edge_types, torch.relu_)
        self.output = _output_layers(frame.node_size + size, size, frame)

    def forward(self, scene: Scene, edges: Edges, state: None) -> tuple[Prediction, None]:
        messages = self.messages(scene.nodes, edges.weights)
        return Prediction(self.output(torch.cat([scene.nodes, messages], -1)).unsqueeze(-2)), None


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


class RecurrentDecoder(nn.Module):
    """Eq 16 to 20: messages between hidden states drive a cell, which may control a memory.

    ``pool`` is the memory's ``(slots, slot_size)``, or ``None`` for no memory.
    """

    def __init__(
        self, frame: Frame, size: int, edge_types: int, rounds: int, pool: tuple[int, int] | None
    ) -> None:
        super().__init__()
        self.size, self.rounds = size, rounds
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
            state = self._initial_state(scene.nodes, batch, entities)
        shares = incoming_count(edges.weights, scene.edge_mask) * (edges.weights.shape[-1] - 1)
        weights = edges.weights / (shares if isinstance(shares, int) else shares.unsqueeze(-1))
        masks = [None] * time if scene.mask is None else scene.mask.unbind(1)
        outputs = []
        for x, weight, mask in zip(scene.nodes.unbind(1), weights.split(1, 1), masks, strict=True):
            output, state = self._step(x, weight, mask, state)
            outputs.append(output)
        return Prediction(self.output(torch.stack(outputs, 1)).unsqueeze(-2)), state

    def _initial_state(self, like: Tensor, batch: int, entities: int) -> Any:
        if isinstance(self.recurrence, PerEntityMemory):
            return self.recurrence.initial_state(batch, entities)
        return like.new_zeros(batch, entities, self.size)

    def _step(
        self, x: Tensor, weights: Tensor, mask: Tensor | None, state: Any
    ) -> tuple[Tensor, Any]:
        hidden = (state if isinstance(state, Tensor) else state.hidden).unsqueeze(1)
        messages = self.messages(hidden, weights)
        for _ in range(1, self.rounds):
            messages = self.messages(hidden + messages, weights)
        x = torch.cat([messages.squeeze(1), x], -1)
        if isinstance(self.recurrence, PerEntityMemory):
            return self.recurrence.step(x, state, mask=mask)
        new = self.recurrence(x, state)
        return new, new if mask is None else torch.where(mask.unsqueeze(-1), new, state)
