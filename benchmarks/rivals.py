"""Gated DeltaNet, attention and an LSTM, each called as a memory layer is.

The first two get the start that serves our layers: queries and keys share their first weights, and
a short convolution blends the last four steps into each key.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention, softplus

KEY_TAPS = torch.tensor([0.7, 0.7, 0.7, 1.0])


class GatedDeltaNet(nn.Module):
    """``Qwen3NextGatedDeltaNet`` of ``transformers``, which runs on any device."""

    def __init__(self, width: int, heads: int, key_size: int, value_size: int) -> None:
        from transformers.models.qwen3_next.modeling_qwen3_next import (
            Qwen3NextConfig,
            Qwen3NextGatedDeltaNet,
        )

        super().__init__()
        sizes = {"linear_key_head_dim": key_size, "linear_value_head_dim": value_size}
        config = Qwen3NextConfig(
            hidden_size=width, linear_num_key_heads=heads, linear_num_value_heads=heads, **sizes
        )
        self.layer = layer = Qwen3NextGatedDeltaNet(config, layer_idx=0)
        self.state_size = heads * key_size * value_size + 3 * layer.conv_dim
        with torch.no_grad():
            weight = layer.in_proj_qkvz.weight.view(heads, -1, width)
            weight[:, :key_size] = weight[:, key_size : 2 * key_size]
            taps = layer.conv1d.weight[:, 0]
            taps.zero_()[:, -1] = 1
            taps[layer.key_dim : 2 * layer.key_dim] = KEY_TAPS
            layer.A_log.fill_(math.log(1e-3))  # it would otherwise forget within a few steps

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        return self.layer(x), None


class Projection(nn.Module):
    """Queries, keys and values of ``size`` each, through a short convolution."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, 3 * size)
        self.convolution = nn.Conv1d(3 * size, 3 * size, 4, groups=3 * size, bias=False)
        with torch.no_grad():
            query, key, _ = self.linear.weight.chunk(3)
            query.copy_(key)
            taps = self.convolution.weight[:, 0]
            taps.zero_()[:, -1] = 1
            taps.chunk(3)[1].copy_(KEY_TAPS)

    def forward(self, x: Tensor) -> Tensor:
        return self.convolution(pad(self.linear(x).mT, (3, 0))).mT


class Attention(nn.Module):
    """Causal attention after a short convolution.

    One head looks up by content and has a learned preference for recent steps, which carries over
    to any length. The other has rotary positions, and can look a fixed number of steps back.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.out = Projection(width, 2 * width), nn.Linear(2 * width, width)
        self.log_slope = nn.Parameter(torch.tensor(-0.6))

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        width, time = x.shape[2], torch.arange(x.shape[1], device=x.device)[:, None]
        query, turning_query, key, turning_key, *values = self.project(x).chunk(6, 2)
        angles = time * 1e3 ** -torch.linspace(0, 1, width // 2, device=x.device)

        def turned(x: Tensor) -> Tensor:
            a, b = x.chunk(2, 2)
            return torch.cat(
                [a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], 2
            )

        recency = (10 * self.log_slope).exp() * width**0.5 * time.expand(len(x), -1, 1)
        queries = pad(query, (0, 1), value=1), pad(turned(turning_query), (0, 1))
        keys = torch.cat([key, recency], 2), pad(turned(turning_key), (0, 1))
        heads = (torch.stack(part, 1) for part in (queries, keys, [pad(v, (0, 1)) for v in values]))
        y = scaled_dot_product_attention(*heads, is_causal=True, scale=width**-0.5)
        return self.out(y[..., :-1].transpose(1, 2).flatten(2)), None


class LogAttention(nn.Module):
    """Causal attention whose scores fall with the logarithm of distance, as our layers' reads do.

    It has no other sense of position, so a fact far back stays within reach at any length.
    """

    QUERIES = 512  # at a time, as the bias has a number for every pair

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.out = Projection(width, width), nn.Linear(width, width)
        self.recency = nn.Parameter(torch.tensor(-1.3))

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        (query, key, value), parts = self.project(x).chunk(3, 2), []
        for now in torch.arange(x.shape[1], device=x.device).split(self.QUERIES):
            seen = int(now[-1]) + 1
            back = now[:, None] - torch.arange(seen, device=x.device)
            bias = -softplus(self.recency) * back.clamp(min=0).log1p()
            bias = bias.masked_fill(back < 0, -torch.inf)
            parts += [
                scaled_dot_product_attention(query[:, now], key[:, :seen], value[:, :seen], bias)
            ]
        return self.out(torch.cat(parts, 1)), None


class PlainAttention(nn.Module):
    """Causal attention with its projections and nothing else: the fastest that attention can be."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        parts = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        y = scaled_dot_product_attention(*parts, is_causal=True)
        return self.out(y.transpose(1, 2).flatten(2)), None


class LSTM(nn.Module):
    """``nn.LSTM`` under a linear layer, started with its forget gates open."""

    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, hidden_size, batch_first=True)
        self.out, self.state_size = nn.Linear(hidden_size, width), 2 * hidden_size
        nn.init.constant_(self.lstm.bias_hh_l0.chunk(4)[1], 2)

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        return self.out(self.lstm(x)[0]), None
