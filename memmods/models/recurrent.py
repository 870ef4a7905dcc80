"""The plain LSTM that stands where a model has no memory layer."""

import torch
from einops import rearrange
from torch import Tensor, nn

FEW_ROWS = 512  # on a CPU, nn.LSTM beats a loop over cells only below about this many rows

LSTMState = tuple[Tensor, Tensor]


class EntityLSTM(nn.Module):
    """An LSTM per entity, called as the memory layers are: absent entities keep their state.

    Shapes:
        - x: ``(batch, time, entity, input_size)``; mask: ``(batch, time, entity)``
        - output: ``(batch, time, entity, hidden_size)``
    """

    def __init__(self, input_size: int, hidden_size: int, reverse: bool = False) -> None:
        super().__init__()
        self.lstm, self.reverse = nn.LSTM(input_size, hidden_size), reverse

    def forward(
        self, x: Tensor, state: LSTMState | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, LSTMState]:
        batch, _, entities, _ = x.shape
        if state is None:
            zeros = x.new_zeros(batch * entities, self.lstm.hidden_size)
            state = zeros, zeros
        fused = x.is_cuda or (batch * entities < FEW_ROWS and not torch.is_autocast_enabled("cpu"))
        if mask is None and fused and entities and not torch.compiler.is_compiling():
            return self._fused(x, state)
        return self._loop(x, state, mask)

    def _fused(self, x: Tensor, state: LSTMState) -> tuple[Tensor, LSTMState]:
        rows = rearrange(x, "batch time entity feature -> time (batch entity) feature")
        y, (hidden, cell) = self.lstm(
            rows.flip(0) if self.reverse else rows, (state[0][None], state[1][None])
        )
        y = (y.flip(0) if self.reverse else y).unflatten(1, (len(x), -1)).transpose(0, 1)
        return y, (hidden[0], cell[0])

    def _loop(self, x: Tensor, state: LSTMState, mask: Tensor | None) -> tuple[Tensor, LSTMState]:
        frames, outputs = x.unbind(1), {}
        for t in range(len(frames))[:: -1 if self.reverse else 1]:
            new = torch.lstm_cell(frames[t].flatten(0, 1), state, *self.lstm.all_weights[0])
            if mask is not None:
                present = mask[:, t].reshape(-1, 1)
                new = torch.where(present, new[0], state[0]), torch.where(present, new[1], state[1])
            state = new
            outputs[t] = state[0].unflatten(0, (len(x), x.shape[2]))
        y = torch.stack([outputs[t] for t in range(len(frames))], 1)
        return y if mask is None else y * mask.unsqueeze(-1), state
