"""Packed sequences train as in PyTorch, unless a shape would depend on their lengths."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import assay

LENGTHS, LABELS = torch.tensor([2, 4, 1, 4, 3]), torch.arange(5) % 3


class Reader(nn.Module):
    def __init__(self, total_length):
        super().__init__()
        self.total_length = total_length
        self.lstm = nn.LSTM(2, 3, 2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(6, 3)

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        packed, (hidden, cell) = self.lstm(packed)
        packed, last = self.gru(packed)
        steps, _ = pad_packed_sequence(packed, True, 0.5, self.total_length)
        return hidden[-1] + cell[-2] + last[0] + steps.mean(1)


def test_packed_sequences_train_alike(trains_alike):
    trains_alike(Reader(6), (torch.randn(5, 5, 2), LENGTHS), LABELS, F.cross_entropy)


def test_padding_to_the_longest_of_a_batch_is_refused():
    with pytest.raises(assay.Error, match=r"packed.py:\d+ .*without total_length"):
        assay.fit(Reader(None), (torch.randn(5, 4, 2), LENGTHS, LABELS))
