"""Every way of giving the same rows trains the same model, and bad rows are named."""

import copy
from pathlib import Path

import numpy
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import assay

X = torch.linspace(-1, 1, 120).sin().mul(9).cos().reshape(40, 3)
Y = (X[:, 0] > X[:, 2]).long()


def fit(data, loss=F.cross_entropy, **more):
    torch.manual_seed(0)
    return assay.fit(nn.Linear(3, 2), data, loss, **{"rounds": 4, "slots": 2, **more})


class Streamed(IterableDataset):
    def __iter__(self):
        return zip(X, Y.tolist(), strict=True)


def test_the_forms_of_data_agree():
    forms = [
        (X, Y),
        (X.to_sparse(), Y),
        (X.double().numpy(), Y.numpy()),
        [X.numpy().astype(object), Y.numpy()],
        TensorDataset(X, Y),
        Streamed(),
        [({"input": x}, y) for x, y in zip(X.tolist(), Y.tolist(), strict=True)],
    ]
    assert len({fit(data).model_hash for data in forms}) == 1


def test_a_resumed_run_of_a_wrapped_module_ends_as_an_unbroken_one():
    whole = fit((X, Y), out="whole")
    fit((X, Y), rounds=2)
    torch.manual_seed(0)
    module = nn.DataParallel(nn.Linear(3, 2))
    resumed = assay.fit(module, (X, Y), F.cross_entropy, rounds=4, slots=2, resume=True)
    assert resumed.model_hash == whole.model_hash and not Path("runs/Linear/previous/2").exists()


def test_a_batch_whose_labels_are_all_ignored_changes_nothing():
    labels, module = torch.tensor([0, -100, 0]), nn.Linear(3, 2)
    twin, rows = copy.deepcopy(module), X[:1].repeat(3, 1)
    settings = {"batch_size": 1, "slots": 1, "rounds": 3, "optimizer": {"sgd": {"lr": 0.5}}}
    assay.fit(module, (rows, labels), F.cross_entropy, **settings)
    optimizer = torch.optim.SGD(twin.parameters(), 0.5)
    for label in labels.split(1):
        optimizer.zero_grad()
        F.cross_entropy(twin(rows[:1]), label).backward()
        optimizer.step()
    torch.testing.assert_close(module.state_dict(), twin.state_dict())


def test_held_out_rows_are_scored_as_pytorch_scores_them():
    module = nn.Linear(3, 2)
    job = assay.fit(
        module, (X, Y), test=(X[:13], Y[:13]), rounds=20, optimizer={"adam": {"lr": 0.1}}
    )
    assert job.test_accuracy == (module(X[:13]).argmax(1) == Y[:13]).sum().item() / 13
    assert job.test_loss == pytest.approx(F.cross_entropy(module(X[:13]), Y[:13]).item(), rel=1e-5)


@pytest.mark.parametrize(
    "loss, head",
    [
        ({"cross_entropy": {"class_weights": [1, 3], "label_smoothing": 0.1}}, nn.Linear(3, 4)),
        ("cross_entropy", nn.Sequential(nn.Linear(3, 2), nn.Softmax(1))),
        ({"binary_cross_entropy": {"class_weights": [1, 3]}}, nn.Linear(3, 1)),
        ("binary_cross_entropy", nn.Sequential(nn.Linear(3, 1), nn.Sigmoid())),
        ("l1", nn.Linear(3, 1)),
    ],
)
def test_the_job_files_losses_pass_the_check(loss, head):
    assert assay.fit(head, (X, Y), loss, rounds=1).state == "succeeded"


class Jittered(TensorDataset):
    def __getitem__(self, i):
        return X[i] + torch.rand(3), Y[i]


@pytest.mark.parametrize(
    "data, more, message",
    [
        ((X, Y[:7]), {}, r"numbers of rows: \[40, 7\]"),
        ((X[:0], Y[:0]), {}, "has no rows"),
        ((X.index_fill(0, torch.tensor(5), numpy.nan), Y), {}, "input holds nan in train row 5"),
        ((X, Y + 2**25), {}, r"y holds 33554432|up to 2\^24"),
        ([(X[0], 0), (X[1, :2], 1)], {}, r"shape \[2\] in train row 1"),
        ([("a text", 0)], {}, "holds a str"),
        ((X, Y), {"test": (X[:, :2], Y)}, r"shape \[2\] in test row 0"),
        (DataLoader(TensorDataset(X, Y)), {}, "give its .dataset"),
        (Jittered(X, Y), {}, "differs each time"),
        (Subset(TensorDataset(X, Y), [0, 99]), {}, "fails on row 1: IndexError"),
        ((X, Y), {"loss": nn.CrossEntropyLoss}, "give an instance"),
        ("rows.csv", {}, "is a str"),
        ((X, Y), {"loss": "hinge"}, "one of cross_entropy"),
        ((X, Y), {"loss": nn.CrossEntropyLoss(reduction="none")}, r"shape \[32\]"),
        ((X, Y + 1), {}, "out of bounds|takes"),
        ((X, Y), {"round": 3}, "rounds"),
        ((X, Y), {"dataset": {"standardize": True}}, "only flip and crop"),
    ],
)
def test_bad_input_is_named(data, more, message):
    with pytest.raises(assay.Error, match=message):
        fit(data, **more)
