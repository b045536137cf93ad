"""The works of `assay bench` in PyTorch: float32, with TF32 off.

PyTorch gets every advantage: rows as floats in memory, no loader, a warm-up, the faster
memory format and its fused optimizers. It prints what `assay bench --json` does.
"""

import argparse
import csv
import gzip
import json
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed
from torch import Tensor, nn
from torch.nn import functional

ROWS = 8192
CONTEXT, WIDTH, HEADS, LAYERS = 64, 128, 4, 2

# A trial is something to run again and again, and the units that one run does.
Trial = tuple[Callable[[], object], float]


def mlp() -> nn.Module:
    hidden = [nn.Linear(784, 512), nn.ReLU(True), nn.Linear(512, 512), nn.ReLU(True)]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(512, 10))


def cnn() -> nn.Module:
    def stage(channels: int, filters: int) -> list[nn.Module]:
        return [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(True)]

    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(True), nn.Linear(128, 10)]
    return nn.Sequential(*stage(1, 32), *stage(32, 64), *head)


def resnet18() -> nn.Module:
    import torchvision

    return torchvision.models.resnet18(num_classes=10, zero_init_residual=True)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.project = nn.Linear(WIDTH, WIDTH)
        wide = [nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)]
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), *wide)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).view(len(x), CONTEXT, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).reshape(x.shape))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        head = [nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256, bias=False)]
        self.layers = nn.Sequential(*(Block() for _ in range(LAYERS)), *head)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.tokens(x) + self.positions).flatten(0, 1)


def train(model: nn.Module, x: Tensor, y: Tensor, batch: int) -> Trial:
    optimizer = (
        torch.optim.AdamW(model.parameters(), lr=0.001, fused=True)
        if isinstance(model, GPT)
        else torch.optim.SGD(model.parameters(), lr=0.01, fused=True)
    )

    def step() -> None:
        rows = torch.randint(len(y), (batch,))
        optimizer.zero_grad()
        functional.cross_entropy(model(x.index_select(0, rows)), y[rows].flatten()).backward()
        optimizer.step()

    return step, batch


def classify(model: nn.Module, shape: tuple[int, ...], batch: int, last: bool) -> Trial:
    x = torch.rand(ROWS, *shape)
    if last:
        model = model.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    return train(model, x, torch.randint(10, (ROWS,)), batch)


# The shapes of SmolLM2-135M and Llama 3.2 1B.
LLAMAS = {
    "lora": {"vocab": 49152, "width": 576, "wide": 1536, "layers": 30, "heads": 9, "key_heads": 3},
    "lora1b": {
        "vocab": 128256,
        "width": 2048,
        "wide": 8192,
        "layers": 16,
        "heads": 32,
        "key_heads": 8,
    },
}
PROMPT_TOKENS, SENTENCE_TOKENS = 32, 16


def llama(shape: dict[str, int]) -> nn.Module:
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=shape["vocab"],
        hidden_size=shape["width"],
        intermediate_size=shape["wide"],
        num_hidden_layers=shape["layers"],
        num_attention_heads=shape["heads"],
        num_key_value_heads=shape["key_heads"],
        tie_word_embeddings=True,
        use_cache=False,
    )
    return transformers.LlamaForCausalLM(config)


def generate(tokens: int) -> Trial:
    model, prompt = llama(LLAMAS["lora"]).eval(), torch.arange(PROMPT_TOKENS)[None]
    greedy = {"eos_token_id": None, "do_sample": False, "use_cache": True}
    return lambda: model.generate(prompt, max_new_tokens=tokens, **greedy), tokens


def tune(model: nn.Module, vocab: int, shape: tuple[int, int], classes: int = 0) -> Trial:
    """Steps on random tokens, which a model classifies or, with no classes, continues."""
    trained = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=0.0002, fused=True)

    def step() -> None:
        tokens = torch.randint(vocab, shape)
        labels = torch.randint(classes, shape[:1]) if classes else tokens
        optimizer.zero_grad()
        model(input_ids=tokens, labels=labels).loss.backward()
        nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()

    return step, math.prod(shape)


def distilbert(batch: int) -> Trial:
    import transformers

    config = transformers.DistilBertConfig()
    model = transformers.DistilBertForSequenceClassification(config)
    return tune(model, config.vocab_size, (batch, SENTENCE_TOKENS), config.num_labels)


def lora(shape: dict[str, int], batch: int, context: int = 512) -> Trial:
    import peft

    base = llama(shape)
    if torch.is_autocast_enabled("cuda"):
        base = base.to(torch.bfloat16)
    adapter = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    return tune(peft.get_peft_model(base, adapter), shape["vocab"], (batch, context))


def sgemm(n: int) -> Trial:
    kind = torch.bfloat16 if torch.is_autocast_enabled("cuda") else torch.float32
    a, b, out = (torch.randn(n, n, dtype=kind) for _ in range(3))
    return lambda: torch.mm(a, b, out=out), 2e-9 * n**3


def krum(slots: int) -> Trial:
    updates, hostile = torch.randn(slots, 1_000_000), (slots - 3) // 2

    def combine() -> Tensor:
        gram = updates @ updates.T
        squares = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
        scores = squares.topk(slots - hostile - 1, largest=False).values.sum(1)
        kept = scores.topk(slots - hostile, largest=False).indices
        return torch.zeros(slots).index_fill_(0, kept, 1 / len(kept)) @ updates

    return combine, 1


def trials(work: str, size: int) -> list[Callable[[], Trial]]:
    """The ways to do a work, of which the fastest counts."""

    def formats(model: Callable[[], nn.Module], *shape: int) -> list[Callable[[], Trial]]:
        return [
            lambda: classify(model(), shape, size, last=True),
            lambda: classify(model(), shape, size, last=False),
        ]

    def text() -> Tensor:
        return torch.randint(256, (ROWS, CONTEXT))

    ways: dict[str, list[Callable[[], Trial]]] = {
        "sgemm": [lambda: sgemm(size)],
        "mlp": formats(mlp, 1, 28, 28)[1:],
        "cnn": formats(cnn, 1, 28, 28),
        "resnet18": formats(resnet18, 3, 32, 32),
        "gpt": [lambda: train(GPT(), text(), text(), size)],
        "lora": [lambda: lora(LLAMAS[work], size)],
        "lora2k": [lambda: lora(LLAMAS["lora"], size, 2048)],
        "distilbert": [lambda: distilbert(size)],
        "generate": [lambda: generate(size)],
        "krum": [lambda: krum(size)],
    }
    return ways.get(work) or ways[work[:4]]


def measure(trial: Trial, seconds: float, runs: float = math.inf) -> float:
    """Units a second, over so many seconds or runs, after a fifth of that to warm up."""
    run, units = trial
    began = time.perf_counter()
    run()
    rate = 0.0
    for share in (1,) if time.perf_counter() - began > seconds else (0.2, 1):
        began, done = time.perf_counter(), 0
        while done == 0 or (done < share * runs and time.perf_counter() - began < share * seconds):
            run()
            done += 1
        if torch.get_default_device().type == "cuda":
            torch.cuda.synchronize()
        rate = units * done / (time.perf_counter() - began)
    return rate


def data_parallel(rank: int, processes: int, rendezvous: Path, rounds: int) -> float:
    """Rounds a second of the MLP under DistributedDataParallel, as one of its processes."""
    address = rendezvous.absolute().as_uri()
    torch.distributed.init_process_group("gloo", address, world_size=processes, rank=rank)
    step, _ = classify(nn.parallel.DistributedDataParallel(mlp()), (784,), 256, last=False)
    rate = measure((step, 1), math.inf, rounds)
    torch.distributed.destroy_process_group()
    return rate


def whole(work: str, batch: int, data: Path, rounds: int) -> float:
    """The seconds that it takes to read Fashion-MNIST, train on it, score the model and save it."""

    def read(name: str, header: int) -> Tensor:
        content = gzip.decompress((data / f"{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=header)

    def split(name: str) -> tuple[Tensor, Tensor]:
        pixels = read(f"{name}-images-idx3", 16).view(-1, 1, 28, 28)
        return pixels / 255, read(f"{name}-labels-idx1", 8).long()

    began = time.perf_counter()
    model = mlp() if work == "mlp" else cnn().to(memory_format=torch.channels_last)
    step, _ = train(model, *split("train"), batch)
    for _ in range(rounds):
        step()
    x, y = split("t10k")
    with torch.inference_mode(), tempfile.TemporaryFile() as file:
        functional.cross_entropy(torch.cat([model(rows) for rows in x.split(batch)]), y)
        torch.save(model.state_dict(), file)
    return time.perf_counter() - began


def whole_tuning(name: str, data: Path, rounds: int) -> float:
    """The seconds that it takes to load a classifier, tune it for an epoch, score it and save it.

    Each batch is padded to its own longest sentence, as the Trainer of transformers pads it.
    """
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    began = time.perf_counter()
    seen, unseen = (
        list(csv.DictReader((data / file).read_text().splitlines(keepends=True)))
        for file in ("train.csv", "test.csv")
    )
    classes = sorted({row["category"] for row in seen})
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(classes))
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=0.00005, fused=True)

    def loss(rows: list[dict[str, str]]) -> Tensor:
        inputs = tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")
        labels = torch.tensor([classes.index(row["category"]) for row in rows])
        return model(inputs.input_ids, inputs.attention_mask, labels=labels).loss

    for batch in torch.randperm(len(seen)).tensor_split(rounds):
        optimizer.zero_grad()
        loss([seen[i] for i in batch]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    model.eval()
    with torch.inference_mode(), tempfile.TemporaryDirectory() as folder:
        size = len(seen) // rounds
        for first in range(0, len(unseen), size):
            loss(unseen[first : first + size])
        model.save_pretrained(folder)
    return time.perf_counter() - began


# By work: the unit, the size on a CPU, and that on a GPU.
WORKS = {
    "sgemm": ("GFLOP/s", 1024, 4096),
    "mlp": ("samples/s", 256, 4096),
    "cnn": ("samples/s", 64, 1024),
    "resnet18": ("samples/s", 64, 1024),
    "gpt": ("samples/s", 16, 512),
    "lora": ("tokens/s", 1, 16),
    "lora2k": ("tokens/s", 1, 0),
    "lora1b": ("tokens/s", 0, 8),
    "distilbert": ("tokens/s", 32, 0),
    "generate": ("tokens/s", 128, 0),
    "krum16": ("rounds/s", 16, 0),
    "krum64": ("rounds/s", 64, 0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--work", action="append", choices=WORKS, help="default all; language models only on a GPU"
    )
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--cuda", action="store_true")
    parser.add_argument("--bfloat16", action="store_true", help="with --cuda, use mixed precision")
    parser.add_argument("--size", type=int, help="default each work's own")
    parser.add_argument("--ddp", nargs=4, metavar=("RANK", "PROCESSES", "FILE", "ROUNDS"))
    parser.add_argument("--whole", nargs=2, metavar=("FASHION_MNIST", "ROUNDS"))
    parser.add_argument("--tune", nargs=3, metavar=("MODEL", "BANKING77", "ROUNDS"))
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    if args.cuda:
        torch.set_default_device("cuda")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        torch.set_autocast_dtype("cuda", torch.bfloat16)
        torch.set_autocast_cache_enabled(False)  # the cache would outlive the optimizer's steps
        torch.set_autocast_enabled("cuda", args.bfloat16)
    if args.ddp:
        rank, processes, rendezvous, rounds = args.ddp
        print(data_parallel(int(rank), int(processes), Path(rendezvous), int(rounds)))
        return
    if args.whole:
        print(whole(args.work[0], args.size, Path(args.whole[0]), int(args.whole[1])))
        return
    if args.tune:
        print(whole_tuning(args.tune[0], Path(args.tune[1]), int(args.tune[2])))
        return
    results = []
    for work in args.work or [work for work in WORKS if args.cuda or WORKS[work][0] != "tokens/s"]:
        unit, small, large = WORKS[work]
        if size := args.size or (large if args.cuda else small):
            rate = max(measure(way(), args.seconds) for way in trials(work, size))
            results.append({"work": work, "size": size, "rate": rate, "unit": unit})
    print(json.dumps({"results": results}))


if __name__ == "__main__":
    main()
