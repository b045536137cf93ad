import copy

import pytest

import assay


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(program, tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def trains_alike():
    """Returns a check that three full-batch rounds of SGD end with PyTorch's state."""
    import torch

    def check(module, inputs, labels, loss, rate=0.05, reference_loss=None):
        start, twin = copy.deepcopy(module).state_dict(), copy.deepcopy(module)
        if not twin.training:
            twin.train()
        optimizer = torch.optim.SGD(twin.parameters(), rate)
        arguments = inputs if isinstance(inputs, tuple) else (inputs,)
        for _ in range(3):
            output = twin(**inputs) if isinstance(inputs, dict) else twin(*arguments)
            optimizer.zero_grad()
            (reference_loss or loss)(output, labels).backward()
            optimizer.step()

        rows = len(next(iter(inputs.values())) if isinstance(inputs, dict) else arguments[0])
        settings = {"rounds": 3, "slots": 1, "optimizer": {"sgd": {"lr": rate}}}
        job = assay.fit(module, (inputs, labels), loss, batch_size=rows, **settings)

        moved = 0
        for name, want in twin.state_dict().items():
            got, step = module.state_dict()[name], (want.float() - start[name].float()).abs().max()
            # The error is held against how far the tensor has moved, and against its rounding.
            allowed = 2e-3 * step + 4e-7 * want.float().abs().max() + 1e-7
            assert (got.float() - want.float()).abs().max() <= allowed, name
            moved = max(moved, step)
        assert moved > 1e-4
        return job

    return check
