"""The decoders of section 4.3 of the MemDNRI paper, and dNRI's decoder for particles."""

from typing import Any

import torch
from torch import Tensor, nn

from memmods.backends.linear import Linear
from memmods.graph import Frame, Scene
from memmods.graph.blocks import mlp
from memmods.graph.edges import incoming_count
from memmods.graph.messages import TypedMessages
from memmods.memory import PerEntityMemory
from memmods.models.decoder import Decoder, Edges, Prediction
from memmods.ops.recurrence import split_time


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


class RecurrentDecoder(Decoder):
    """Eq 16 to 20 without a memory: messages between hidden states drive a cell."""

    def __init__(self, frame: Frame, size: int, edge_types: int, rounds: int) -> None:
        super().__init__()
        self.size, self.rounds = size, rounds
        self.messages = TypedMessages(size, size, edge_types, torch.tanh_)
        self.recurrence = self._build_recurrence(size + frame.node_size)
        self.output = _output_layers(size, size, frame)

    def forward(self, scene: Scene, edges: Edges, state: Any) -> tuple[Prediction, Any]:
        batch, _, entities, _ = scene.nodes.shape
        hidden, pools = state or (scene.nodes.new_zeros(batch, 1, entities, self.size), None)
        senders = incoming_count(edges.weights, scene.edge_mask).unsqueeze(-1)
        weights = edges.weights / (senders * (edges.weights.shape[-1] - 1))
        outputs = []
        for x, weight, mask in split_time([scene.nodes, weights, scene.mask], 1, dim=1):
            x = torch.cat([self._pass_messages(hidden, weight), x], -1)
            output, hidden, pools = self._step(x, hidden, pools, mask)
            outputs.append(output)
        return Prediction(self.output(torch.cat(outputs, 1)).unsqueeze(-2)), (hidden, pools)

    def _build_recurrence(self, input_size: int) -> nn.Module:
        return MessageCell(input_size, self.size)

    def _step(self, x: Tensor, hidden: Tensor, pools: Any, mask: Tensor | None) -> tuple[Any, ...]:
        new = self.recurrence(x, hidden)
        return new, new if mask is None else new.where(mask.unsqueeze(-1), hidden), None

    def _pass_messages(self, hidden: Tensor, weights: Tensor) -> Tensor:
        messages = self.messages(hidden, weights)
        for _ in range(1, self.rounds):
            messages = self.messages(hidden + messages, weights)
        return messages


class MemoryDecoder(RecurrentDecoder):
    """Eq 16 to 20: the cell controls EntMem, which is built with ``options``."""

    def __init__(
        self, frame: Frame, size: int, edge_types: int, rounds: int, options: dict[str, Any]
    ) -> None:
        self.options = options
        super().__init__(frame, size, edge_types, rounds)

    def _build_recurrence(self, input_size: int) -> nn.Module:
        cell = MessageCell(input_size + self.options["slot_size"], self.size)
        return PerEntityMemory(input_size, self.size, controller=cell, **self.options)

    def _step(self, x: Tensor, hidden: Tensor, pools: Any, mask: Tensor | None) -> tuple[Any, ...]:
        output, pools = self.recurrence(x, pools, mask)
        return output, pools.hidden.unsqueeze(1), pools


class MLPDecoder(Decoder):
    """dNRI's decoder for particles: it sees the present frame alone, and sums its messages.

    Given ``options``, an EntMem with no controller follows its first layer, which gives the query.
    The paper describes no such decoder.
    """

    def __init__(
        self, frame: Frame, size: int, edge_types: int, options: dict[str, Any] | None
    ) -> None:
        super().__init__()
        self.messages = TypedMessages(frame.node_size, size, edge_types, torch.relu_)
        layers = _output_layers(frame.node_size + size, size, frame)
        self.query: nn.Module | None = layers[:2] if options else None
        self.output: nn.Module = layers[2:] if options else layers
        self.memory = PerEntityMemory(size, size, controller=None, **options) if options else None

    def forward(self, scene: Scene, edges: Edges, state: Any) -> tuple[Prediction, Any]:
        messages = self.messages(scene.nodes, edges.weights)
        hidden = torch.cat([scene.nodes, messages], -1)
        if self.query is not None and self.memory is not None:
            hidden, state = self.memory(self.query(hidden), state, scene.mask)
        return Prediction(self.output(hidden).unsqueeze(-2)), state


def _output_layers(input_size: int, size: int, frame: Frame) -> nn.Sequential:
    return mlp(input_size, size, size, frame.change_size, activation=nn.ReLU)
