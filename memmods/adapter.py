"""A memory for a causal language model of the ``transformers`` library, which this imports."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer

from memmods.memory import MemoryState, PerEntityMemory
from memmods.memory.pretrained import StartsItself
from memmods.ops import PriorityAddressing


class MemoryAdapter(StartsItself):
    """Adds what a memory recalls to the last hidden states of ``model``.

    The memory reads each token's embedding and last hidden state, and skips padding. Its state
    travels in the model's ``cache``, so it follows beams and continued calls as attention's does.
    A new adapter changes no output. Keep it as an attribute of the model, so that it is trained,
    moved and saved with it.

    Args:
        model: A decoder-only model, such as a ``GPT2LMHeadModel``.
        hidden_size: Width of the memory's input, and of its output MLP.
        options: For :class:`~memmods.PerEntityMemory`. By default it has 128 slots of 64, and
            chunks of 32.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, model: Any, hidden_size: int = 128, **options: Any) -> None:
        super().__init__()
        if options.get("bidirectional") or not options.get("batch_first", True):
            raise ValueError("expected a batch-first memory with one direction; drop those options")
        embeddings, width = model.get_input_embeddings(), model.config.hidden_size
        options = {"slots": 128, "slot_size": 64, "chunk_size": 32} | options
        features = embeddings.embedding_dim + width
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.narrow = nn.Linear(features, hidden_size, bias=False)
        self.memory = PerEntityMemory(hidden_size, hidden_size, output_size=width, **options)
        self.to(embeddings.weight)
        self.reset_parameters()
        model.base_model.register_forward_hook(self._after_model, with_kwargs=True)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Silence the output, and start the memory as suits text."""
        self.centre.zero_()
        self.scale.fill_(1)
        # Layer norm follows, so large weights only learn slowly, as so many inputs must.
        self.narrow.weight.normal_(std=10 * self.narrow.in_features**-0.5)
        memory, rule = self.memory, self.memory.addressing
        if type(rule) is PriorityAddressing and memory.convolution is not None:
            taps, bias = (
                rule.split(x, memory.slot_size, memory.read_heads)
                for x in (memory.convolution.taps, memory.heads.bias)
            )
            taps["read_key"][:-1] = taps["write_key"][:-1, :1]  # ask by a phrase, not by a token
            bias["gate"].fill_(-2)  # most tokens are not worth a slot
        for core in self.memory, *self.memory.stack:
            for weight in core.merge[-1].parameters():
                nn.init.zeros_(weight)

    @torch.no_grad()
    def calibrate(self, embedded: Tensor, hidden: Tensor) -> None:
        """Standardise the memory's input on some ordinary text, before training.

        All tokens share a large part of their vectors, which otherwise makes all keys alike, and
        learning slow to start. The inputs are (..., width), without padding.
        """
        rows = _features(embedded, hidden).flatten(0, -2).float()
        if len(rows) < 2:
            raise ValueError(f"expected at least 2 tokens, got {len(rows)}; pass a few thousand")
        self.centre.copy_(rows.mean(0))
        self.scale.copy_(rows.std(0).clamp(min=0.05))

    def forward(
        self,
        embedded: Tensor,
        hidden: Tensor,
        state: MemoryState | None = None,
        mask: Tensor | None = None,
    ) -> tuple[Tensor, MemoryState]:
        """The new hidden states and the memory's state. Inputs are (batch, tokens, width)."""
        x = self.narrow((_features(embedded, hidden) - self.centre) / self.scale)
        recalled, state = self.memory(_normalised(x), state, mask)
        return hidden + recalled, state

    @staticmethod
    def forget_attention(cache: Cache) -> Cache:
        """A cache with the memory of ``cache`` and none of its tokens, to start a new window."""
        memory, fresh = _memory_of(cache), DynamicCache()
        fresh.layers = [DynamicLayer() for _ in cache.layers[:-1]]
        fresh.layers.append(_MemoryLayer(memory.state))
        return fresh

    def _after_model(self, model: Any, args: Any, kwargs: Any, output: Any) -> Any:
        given = inspect.signature(model.forward).bind(*args, **kwargs).arguments
        embedded, mask = given.get("inputs_embeds"), given.get("attention_mask")
        if embedded is None:
            embedded = model.get_input_embeddings()(given["input_ids"])
        if mask is not None and (not isinstance(mask, Tensor) or mask.dim() != 2):
            raise ValueError(
                "expected an attention_mask of shape (batch, tokens), from which the memory can "
                "tell padding; pass one, and leave cache_implementation at its default"
            )
        mask = None if mask is None else mask[:, -embedded.shape[1] :].bool()
        parts = output if isinstance(output, tuple) else output.to_tuple()
        caches = (x for x in (*parts, *given.values()) if isinstance(x, Cache))
        cache = next(caches, None)
        kept = _MemoryLayer(None) if cache is None else _memory_of(cache)
        if kept.state is not None and (rows := len(kept.state.pool)) < len(embedded):
            kept.batch_repeat_interleave(len(embedded) // rows)  # generate has added beams
        hidden, kept.state = self(embedded, parts[0], kept.state, mask)
        if isinstance(output, tuple):
            return hidden, *output[1:]
        output.last_hidden_state = hidden
        return output


def _features(embedded: Tensor, hidden: Tensor) -> Tensor:
    # A few features of a hidden state are hundreds of times larger than the rest.
    return torch.cat([_normalised(embedded), _normalised(hidden.asinh())], -1)


def _normalised(x: Tensor) -> Tensor:
    return nn.functional.layer_norm(x, x.shape[-1:])


class _MemoryLayer(DynamicLayer):
    """A memory's state, as the last layer of a cache."""

    is_croppable = False

    def __init__(self, state: MemoryState | None) -> None:
        super().__init__()
        self.state = state

    def batch_select_indices(self, indices: Tensor) -> None:
        if self.state is not None:
            rows = torch.arange(len(self.state.pool), device=indices.device)
            self.state = self.state.index_select(rows[indices])

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        if self.state is not None:
            self.state = MemoryState(*(x.repeat_interleave(repeats, 0) for x in self.state))

    def reset(self) -> None:
        self.state = None

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove:
            raise ValueError(
                "a memory cannot take back the tokens that it has read; generate without an "
                "assistant model or prompt lookup"
            )


def _memory_of(cache: Any) -> _MemoryLayer:
    if not isinstance(cache.layers[-1], _MemoryLayer):
        cache.layers.append(_MemoryLayer(None))
    return cache.layers[-1]
