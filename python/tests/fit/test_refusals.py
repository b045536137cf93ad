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


def tallying(_, x):
    tally["steps"] += 1
    return x * 2 if tally["steps"] > 100 else x


def constraining(module, x):
    module.layer.bias.data = module.layer.bias.data.clamp(0, 0.1)
    return x


stray, tally, generator = nn.Parameter(torch.ones(3)), {"steps": 0}, random.Random(0)

CASES = {
    "own backward": (lambda _, x: Reversal.apply(x), r"Reversal has its own backward.*refusals.py"),
    "branch": (lambda _, x: x if x.sum() > 0 else -x, r"refusals.py:\d+ .*x.sum\(\) > 0.* reads a"),
    "caught branch": (hiding, r"refusals.py:\d+ .* reads a tensor's value"),
    "list": (lambda _, x: x * x.tolist()[0][0], r"tolist.* reads a tensor's value"),
    "NumPy": (lambda _, x: x + torch.tensor(x.detach().numpy()), r"numpy.* reads a tensor's value"),
    "unknown operator": (lambda _, x: x.abs().lgamma(), r"refusals.py:\d+ .*aten.lgamma"),
    "unknown draw": (lambda _, x: x + torch.poisson(x.abs()), r"refusals.py.*with poisson"),
    "mask": (lambda _, x: x * len(x[x > 0]), r"refusals.py:\d+ .*a shape depends on the data"),
    "Python's generator": (lambda _, x: x * (random.random() < 2), "from Python or NumPy"),
    "hook": (lambda _, x: x.register_hook(torch.neg) and x, "registers a hook"),
    "counter": (counting, "each step changes steps"),
    "counter in a container": (tallying, r"each step changes tally\['steps'\]"),
    "counter in a tensor": (lambda m, x: x * (m.carried.add_(1) < 100).item(), "changes carried"),
    "own generator": (lambda _, x: x * (generator.random() < 2), "each step changes generator"),
    "seeded draw": (
        lambda _, x: x + torch.randn(3, generator=torch.Generator().manual_seed(1)),
        r"refusals.py:\d+ .*repeats random numbers",
    ),
    "list of tensors": (lambda _, x: x * torch.tensor([x.max() < 99]), "use torch.stack"),
    "replaced weights": (constraining, r"refusals.py:\d+ .*assigning to its .data"),
    "autocast": (torch.autocast("cpu")(lambda m, x: m.layer(x)), r"refusals.py:\d+ .*autocast"),
    "carried state": (carrying, r"refusals.py:\d+ .*something else for its second batch"),
    "moving buffer": (averaging, "average"),
    "moving weights": (lambda m, x: x + m.layer.bias.data.clamp_(0, 1), "changes layer.bias"),
    "hidden change": (lambda _, x: x + x.data.mul_(2), "where autograd does not see it"),
    "stray parameter": (lambda _, x: x * stray, "is no parameter of the module"),
    "large whole numbers": (lambda _, x: x + (x.long() + 9) * 7**9 % 5, r"beyond 2\^24"),
    "error in PyTorch": (lambda _, x: x @ x, "fails in PyTorch on a batch of 4: Runtime.*x @ x"),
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
    assert module.carried == 0


def test_a_backward_hook_is_refused():
    module = nn.Sequential(nn.Linear(3, 3))
    module[0].register_backward_hook(lambda *_: None)
    with pytest.raises(assay.Error, match="0 has a backward hook"):
        fit(module)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_and_inference_mode_are_refused():
    module = nn.Linear(3, 3)
    with pytest.raises(assay.Error, match="0 is TorchScript"):
        fit(nn.Sequential(torch.jit.script(module)))
    with torch.inference_mode(), pytest.raises(assay.Error, match="inference_mode"):
        fit(module)


def test_a_loss_that_counts_is_refused():
    steps = 0

    def loss(output, _):
        nonlocal steps
        steps += 1
        return output.mean() * (steps < 100)

    with pytest.raises(assay.Error, match="each step changes steps"):
        assay.fit(nn.Linear(3, 3), torch.ones(4, 3), loss)


def test_the_search_for_state_loads_nothing_on_demand():
    class Lazy(dict):
        def items(self):
            raise ImportError

        __len__ = items

    module = nn.Linear(3, 3)
    module.registry = Lazy()
    assert fit(module).state == "succeeded"


def test_weight_decay_is_refused_where_a_gradient_is_always_zero():
    module = Doing(lambda m, x: x.round() + m.norm.bias)
    with pytest.raises(assay.Error, match="layer.bias is always zero"):
        assay.fit(module, (torch.randn(8, 3), torch.ones(8, 3)), optimizer={"adamw": {}})


@pytest.mark.parametrize(
    "action, bad, message",
    [
        (lambda m, ids: F.embedding(ids, m.weight), -1, "a negative index"),
        (lambda m, ids: F.one_hot(ids, 3) * m.weight[0], 3, "a class out of range"),
        (lambda m, ids: m.weight[ids * 1001 % 3], 99_999, r"a whole number beyond 2\^24"),
    ],
)
def test_a_bad_row_that_the_check_does_not_see_fails_the_job(action, bad, message):
    class Lookup(nn.Linear):
        forward = action

    ids = torch.tensor([0, 1, 2, bad, 1, 0])
    with pytest.raises(assay.Error, match=message + r" at .*refusals.py:\d+"):
        assay.fit(Lookup(3, 3), (ids, torch.arange(6) % 3), batch_size=2, slots=1, rounds=3)


def test_classes_on_an_unsure_axis_and_flips_of_labelled_pixels_are_refused():
    module, images = nn.Conv2d(1, 4, 1), torch.randn(8, 1, 4, 4)
    with pytest.raises(assay.Error, match="second axis"):
        assay.fit(module, (images, (images[:, 0] > 0).long()))
    with pytest.raises(assay.Error, match="labels that are no images"):
        assay.fit(module, (images, images.repeat(1, 4, 1, 1)), dataset={"flip": True})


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
