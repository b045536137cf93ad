"""A module that Assay would train otherwise than PyTorch is refused, and left as it was."""

import copy
import random
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import assay
from assay._fit.operators import OPERATORS


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view_as(x)

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Doing(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action, self.steps, self.carried = action, 0, torch.zeros(())
        self.layer, self.norm = nn.Linear(3, 3), nn.BatchNorm1d(3)
        self.register_buffer("average", torch.zeros(3))

    def forward(self, x):
        return self.action(self, self.norm(self.layer(x)))


def counting(module, x):
    module.steps += 1
    return x * 2 if module.steps > 100 else x


def carrying(module, x):
    y, module.carried = x + module.carried, x.detach().mean()
    return y


def averaging(module, x):
    module.average.lerp_(x.detach().mean(0), 0.1)
    return x


def hiding(_, x):
    try:
        return x if x.sum() > 0 else -x
    except assay.Error:
        return x


stray = nn.Parameter(torch.ones(3))

CASES = {
    "own backward": (lambda _, x: Reversal.apply(x), r"Reversal has its own backward.*refusals.py"),
    "branch": (lambda _, x: x if x.sum() > 0 else -x, r"refusals.py:\d+ .*x.sum\(\) > 0.* reads a"),
    "caught branch": (hiding, r"refusals.py:\d+ .* reads a tensor's value"),
    "list": (lambda _, x: x * x.tolist()[0][0], r"tolist.* reads a tensor's value"),
    "NumPy": (lambda _, x: x + torch.tensor(x.detach().numpy()), r"numpy.* reads a tensor's value"),
    "unknown operator": (lambda _, x: x.abs().lgamma(), r"refusals.py:\d+ .*aten.lgamma"),
    "unknown draw": (lambda _, x: x[torch.randperm(len(x))], r"refusals.py:\d+ .*with randperm"),
    "mask": (lambda _, x: x + x[x > 0].sum(), r"refusals.py:\d+ .*a shape depends on the data"),
    "Python's generator": (lambda _, x: x * (random.random() < 2), "from Python or NumPy"),
    "hook": (lambda _, x: x.register_hook(torch.neg) and x, "registers a hook"),
    "counter": (counting, "each step changes steps"),
    "carried state": (carrying, r"refusals.py:\d+ .*something else for its second batch"),
    "moving buffer": (averaging, "average"),
    "moving weights": (lambda m, x: x + m.layer.bias.data.clamp_(0, 1), "changes layer.bias"),
    "hidden change": (lambda _, x: x + x.data.mul_(2), "where autograd does not see it"),
    "stray parameter": (lambda _, x: x * stray, "is no parameter of the module"),
    "large whole numbers": (lambda _, x: x + (x.long() + 9) * 7**9 % 5, r"beyond 2\^24"),
    "error in PyTorch": (lambda _, x: x @ x, "fails in PyTorch on a batch of 4: RuntimeError"),
}


def fit(module):
    rows = torch.randn(8, 3), torch.arange(8) % 3
    return assay.fit(module, rows, F.cross_entropy, batch_size=4, rounds=1, slots=1)


@pytest.mark.parametrize("case", CASES)
def test_refused(case):
    action, message = CASES[case]
    module = Doing(action).eval()
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(assay.Error, match=message):
        fit(module)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert not module.norm.training and module.steps == 0 and not Path("runs").exists()


def test_a_cumulative_batch_norm_is_refused():
    with pytest.raises(assay.Error, match="keeps state"):
        fit(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3, momentum=None)))


@pytest.mark.parametrize(
    "wrong, message",
    [
        (lambda g, _, x: g("Sin", x), "the loss has the norm"),
        (lambda g, _, x: g("StopGradient", g("Tanh", x)), "the gradient of 0.weight"),
    ],
)
def test_the_check_catches_a_wrong_capture(monkeypatch, wrong, message):
    monkeypatch.setitem(OPERATORS, "tanh", wrong)
    with pytest.raises(assay.Error, match=message):
        fit(nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)))
    assert not Path("runs").exists()


def test_the_programs_own_refusal_names_the_line(monkeypatch):
    monkeypatch.setitem(OPERATORS, "tanh", lambda g, _, x: g("Reshape", x, g.ints([5])))
    with pytest.raises(assay.Error, match=r"refusals.py:\d+ .*differ in size"):
        fit(Doing(lambda _, x: x.tanh()))


def test_a_softmax_before_cross_entropy_is_applied_twice_as_in_pytorch(trains_alike):
    module = nn.Sequential(nn.Linear(3, 3), nn.Softmax(1))
    trains_alike(module, torch.randn(6, 3), torch.arange(6) % 3, F.cross_entropy)
