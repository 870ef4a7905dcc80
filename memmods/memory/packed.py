"""Packed sequences in and out of padded ones."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence


def unpack(packed: PackedSequence) -> tuple[Tensor, Tensor]:
    """The padded batch, batch first and in the caller's order, and its (batch, time) mask."""
    x, lengths = pad_packed_sequence(packed, batch_first=True)
    return x, (torch.arange(x.shape[1]) < lengths[:, None]).to(x.device)


def repack(y: Tensor, mask: Tensor, like: PackedSequence) -> PackedSequence:
    """Pack ``y`` in the order of ``like``, so that their ``data`` rows correspond."""
    if like.sorted_indices is not None:
        y, mask = y[like.sorted_indices], mask[like.sorted_indices]
    data = y.transpose(0, 1)[mask.T]
    return PackedSequence(data, like.batch_sizes, like.sorted_indices, like.unsorted_indices)
