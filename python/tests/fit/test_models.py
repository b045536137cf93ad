"""Stock models train to PyTorch's own weights."""

import numpy
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import assay


def images(rows=6, side=32):
    return torch.randn(rows, 3, side, side), torch.arange(rows) % 4


def test_resnet(trains_alike):
    from torchvision.models.resnet import BasicBlock, ResNet

    module = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=4)
    job = trains_alike(module, *images(), F.cross_entropy, rate=0.002)
    assert module.bn1.num_batches_tracked == 3
    assert "cross_entropy" in job.spec["loss"]


def test_mobilenet_v3(trains_alike):
    from torchvision.models import mobilenet_v3_small

    module = mobilenet_v3_small(num_classes=4, width_mult=0.25, dropout=0)
    trains_alike(module, *images(side=64), F.cross_entropy, rate=0.002)


def test_convnext(trains_alike):
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    stages = [CNBlockConfig(8, 16, 1), CNBlockConfig(16, None, 2)]
    trains_alike(ConvNeXt(stages, layer_scale=0.5, num_classes=4), *images(), F.cross_entropy)


def test_vision_transformer(trains_alike):
    from torchvision.models import VisionTransformer

    module = VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=4)
    trains_alike(module, *images(), nn.CrossEntropyLoss(label_smoothing=0.1))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            layers = (
                nn.Conv2d(inputs, outputs, 3, padding=1),
                nn.BatchNorm2d(outputs),
                nn.ReLU(True),
            )
            return nn.Sequential(*layers)

        self.down = nn.ModuleList([block(3, 4), block(4, 8), block(8, 8)])
        self.widen = nn.ConvTranspose2d(8, 8, 2, stride=2)
        self.up = nn.ModuleList([block(16, 4), block(8, 4)])
        self.head = nn.Conv2d(4, 3, 1)

    def forward(self, x):
        full = self.down[0](x)
        half = self.down[1](F.max_pool2d(full, 2))
        y = self.up[0](torch.cat([half, self.widen(self.down[2](F.max_pool2d(half, 2)))], 1))
        y = F.interpolate(y, scale_factor=2, mode="bilinear", align_corners=True)
        return self.head(self.up[1](torch.cat([full, y], 1)))


def test_unet(trains_alike):
    masks = torch.randint(3, (4, 16, 16))
    masks[:, 0] = -100
    trains_alike(UNet(), torch.randn(4, 3, 16, 16), masks, F.cross_entropy)


class Recurrent(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.embed = nn.Embedding(20, 6)
        self.cells = kind(6, 5, 2, batch_first=True, bidirectional=True, **options)
        self.head = nn.Linear(20, 3)

    def forward(self, ids):
        steps, last = self.cells(self.embed(ids))
        last = last[1] if isinstance(last, tuple) else last
        steps = F.pad(steps.mean(1), (0, 10 - steps.shape[2]))
        return self.head(torch.cat([steps, last[-1], last[0]], 1))


@pytest.mark.parametrize(
    "kind, options",
    [(nn.LSTM, {}), (nn.GRU, {}), (nn.RNN, {"bias": False}), (nn.LSTM, {"proj_size": 3})],
)
def test_bidirectional_recurrent_layers(trains_alike, kind, options):
    module = Recurrent(kind, **options)
    trains_alike(module, torch.randint(20, (6, 7)), torch.arange(6) % 3, F.cross_entropy, rate=0.5)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.layers = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), 2
        )
        self.head = nn.Linear(8, 3)

    def forward(self, ids, padding):
        states = self.layers(self.embed(ids), src_key_padding_mask=padding)
        kept = (~padding).unsqueeze(2)
        return self.head((states * kept).sum(1) / kept.sum(1))


def padded(rows=6, length=8):
    lengths = torch.randint(2, length + 1, (rows, 1))
    return torch.randint(1, 20, (rows, length)), torch.arange(length) < lengths


def test_transformer_encoder_with_a_padding_mask(trains_alike):
    (ids, kept), module = padded(), Encoder()
    job = trains_alike(module, (ids, ~kept), torch.arange(6) % 3, F.cross_entropy)
    session = onnxruntime.InferenceSession(job.directory / "model.onnx")
    (logits,) = session.run(None, {"ids": ids.numpy(), "padding": (~kept).numpy()})
    numpy.testing.assert_allclose(logits, module.eval()(ids, ~kept).detach(), atol=1e-5)


def test_distilbert(trains_alike):
    import transformers

    sizes = {"vocab_size": 20, "dim": 8, "hidden_dim": 16, "n_layers": 2, "n_heads": 2}
    rates = {"dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0}
    config = transformers.DistilBertConfig(num_labels=3, initializer_range=0.3, **sizes, **rates)
    ids, kept = padded()
    inputs = {"input_ids": ids * kept, "attention_mask": kept.long()}
    module = transformers.DistilBertForSequenceClassification(config)

    def loss(output, labels):
        return F.cross_entropy(output.logits, labels)

    trains_alike(module, inputs, torch.arange(6) % 3, "cross_entropy", reference_loss=loss)


def test_gpt2_with_its_own_loss(trains_alike):
    import transformers

    rates = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    sizes = {"vocab_size": 20, "n_positions": 8, "n_embd": 8, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **rates)
    ids, kept = padded()
    inputs = {"input_ids": ids, "attention_mask": kept.long(), "labels": ids.where(kept, -100)}
    module = transformers.GPT2LMHeadModel(config)
    trains_alike(module, inputs, None, None, reference_loss=lambda output, _: output.loss)
    assert module.lm_head.weight is module.transformer.wte.weight


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.left = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 4))
        self.right = nn.Sequential(nn.Embedding(20, 4), nn.Flatten(), nn.Linear(12, 4))
        self.temperature = nn.Parameter(torch.tensor(1.0))

    def forward(self, features, ids):
        left = self.left(features) + self.left(features.flip(1))
        return F.normalize(left) @ F.normalize(self.right(ids)).T * self.temperature.exp()


def contrastive(scores, _):
    pairs = torch.arange(len(scores))
    return (F.cross_entropy(scores, pairs) + F.cross_entropy(scores.T, pairs)) / 2


def test_two_towers_under_a_contrastive_loss(trains_alike):
    trains_alike(Towers(), (torch.randn(8, 5), torch.randint(20, (8, 3))), None, contrastive)


def test_a_short_last_batch_is_evaluated_as_pytorch_would():
    module, rows = Towers(), (torch.randn(300, 5), torch.randint(20, (300, 3)))
    held_out = tuple(x[:11] for x in rows)
    job = assay.fit(
        module, (rows, None), contrastive, test=(rows, None), validation=(held_out, None), rounds=2
    )
    module.eval()
    batches = zip(*(x.split(32) for x in rows), strict=True)
    want = sum(contrastive(module(*batch), None).item() * len(batch[0]) for batch in batches) / 300
    assert job.test_loss == pytest.approx(want, rel=1e-5)
    assert job.validation_loss == pytest.approx(
        contrastive(module(*held_out), None).item(), rel=1e-5
    )
    assert job.test_accuracy is None


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 6, padding_idx=0)
        self.embed.weight.data[0] = 1
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.norm = nn.BatchNorm1d(6).eval()
        self.student, self.teacher, self.unused = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(2, 2)
        self.twin = nn.Linear(6, 6)
        self.twin.weight = self.student.weight
        self.register_buffer("offset", torch.randn(6))

    def forward(self, ids):
        x = self.norm(self.frozen(self.embed(ids).mean(1))) + self.offset
        with torch.no_grad():
            target = self.teacher(x)
        y = self.twin(self.student(x).tanh()) * x.detach() + target * x.data
        return y + (y.round() - y).detach() * 0.01 if self.training else 2 * y


def test_frozen_tied_and_detached_parts_and_padding(trains_alike):
    module = Mixed()
    job = trains_alike(module, torch.randint(4, (8, 5)), torch.randn(8, 6), F.mse_loss)
    assert (module.embed.weight[0] == 1).all() and not module.norm.training
    assert "mse" in job.spec["loss"]


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 4))
        self.decode = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 12))

    def forward(self, x):
        mean, log_variance = self.encode(x).chunk(2, 1)
        code = torch.distributions.Normal(mean, (log_variance / 2).exp()).rsample()
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return ((self.decode(code) - x).square().sum(1) + divergence).mean()


class Dropping(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(12, 64), nn.ReLU(), nn.Dropout(0.5), nn.Linear(64, 12))

    def forward(self, x):
        return F.mse_loss(super().forward(x), x)


@pytest.mark.parametrize("kind", [VAE, Dropping])
def test_a_random_model_learns_as_well_as_in_pytorch(kind):
    rows = torch.randn(4096, 2) @ torch.randn(2, 12) + 0.1 * torch.randn(4096, 12)
    module, twin = kind(), kind()
    twin.load_state_dict(module.state_dict())

    def noisy_loss(module):  # The noise is on, so a model that never met it does badly.
        return module(rows.repeat(8, 1)).item()

    before = noisy_loss(module)
    optimizer = torch.optim.Adam(twin.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 400)
    for _ in range(400):
        optimizer.zero_grad()
        twin(rows[torch.randint(4096, (64,))]).backward()
        optimizer.step()
        schedule.step()
    recipe = {"optimizer": {"adam": {"lr": 0.01}}, "schedule": {"linear": {}}}
    assay.fit(module, rows, rounds=400, slots=2, **recipe)
    assert noisy_loss(twin) < before / 3
    assert noisy_loss(module) == pytest.approx(noisy_loss(twin), rel=0.1)
