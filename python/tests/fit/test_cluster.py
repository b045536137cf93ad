"""fit gives the same model on a cluster as on this machine."""

import os
import subprocess
import tarfile

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F

import assay


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed = nn.Embedding(9, 4).requires_grad_(False)
        self.layers = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1)
        )

    def forward(self, ids, gate):
        return self.layers(self.embed(ids).mean(1) * gate)


def test_a_cluster_gives_the_local_hash_and_replays(cluster, program):
    rows = (torch.randint(9, (50, 3)), torch.rand(50, 1)), torch.randn(50, 1)
    recipe = {"test": rows, "rounds": 6, "slots": 3, "batch_size": 8, "local": {"steps": 2}}
    here, there = Gated(), Gated()
    local = assay.fit(here, rows, F.smooth_l1_loss, **recipe)
    remote = assay.fit(there, rows, F.smooth_l1_loss, cluster=cluster, out="remote", **recipe)
    assert (remote.model_hash, remote.test_loss) == (local.model_hash, local.test_loss)
    torch.testing.assert_close(there.state_dict(), here.state_dict(), rtol=0, atol=0)
    assert there.layers[1].num_batches_tracked == 12
    remote.download("whole", with_data=True)
    subprocess.run([program, "replay", "whole"], check=True)


def pretrained_resnet():
    import huggingface_hub
    import torchvision

    path = huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    network = torchvision.models.resnet18()
    network.load_state_dict(safetensors.torch.load_file(path))
    torch.manual_seed(0)
    network.fc = nn.Linear(512, 100)
    return nn.Sequential(nn.Upsample(64, mode="bilinear"), network)


def cifar(split):
    from torchvision import datasets, transforms

    scaled = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    prepared = transforms.Compose([transforms.ToTensor(), scaled])
    return datasets.ImageFolder(f"cifar-100-tenth/{split}", prepared)


def tune(cluster):
    recipe = {"rounds": 120, "slots": 3, "optimizer": {"adam": {"lr": 0.001}}}
    recipe |= {"schedule": {"cosine": {}}, "test": cifar("test")}
    return assay.fit(
        pretrained_resnet(), cifar("train"), F.cross_entropy, cluster=cluster, **recipe
    )


def tuned_in_pytorch():
    """Returns the test accuracy of the same recipe, with a round's batches accumulated."""
    module = pretrained_resnet()
    optimizer = torch.optim.Adam(module.parameters(), 0.001)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 120)
    loader = torch.utils.data.DataLoader(cifar("train"), 32, shuffle=True, drop_last=True)
    batches = (batch for _ in range(3) for batch in loader)
    for _ in range(120):
        optimizer.zero_grad()
        for x, y in [next(batches) for _ in range(3)]:
            (F.cross_entropy(module(x), y) / 3).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        held_out = torch.utils.data.DataLoader(cifar("test"), 100)
        right = sum((module.eval()(x).argmax(1) == y).sum().item() for x, y in held_out)
    return right / len(held_out.dataset)


@pytest.mark.long
def test_a_pretrained_resnet_is_tuned_through_a_cheat(start_cluster):
    archive = os.environ.get("CIFAR_TENTH")
    if not archive:
        pytest.skip("CIFAR_TENTH does not name cifar-100-tenth.tar.gz")
    with tarfile.open(archive) as files:
        files.extractall(filter="data")
    remote = tune(start_cluster("--attack=sign_flip:1@5").client)
    assert len(remote.convicted) == 1
    assert remote.model_hash == tune(None).model_hash
    accuracy = tuned_in_pytorch()
    print(f"Assay's test accuracy is {remote.test_accuracy:.1%}, and PyTorch's is {accuracy:.1%}")
    assert remote.test_accuracy == pytest.approx(accuracy, abs=0.02)
