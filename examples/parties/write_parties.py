"""Writes the five parties' files, and the weights from which the example's jobs start.

Each party has 40 points near the line y = 3x + 2, from its own fifth of the range -1 to 1.
"""

import json
import random
import struct
from pathlib import Path

HERE = Path(__file__).parent


def write_parties() -> None:
    dice = random.Random(1)
    for party in range(5):
        xs = [-1 + 0.4 * (party + dice.random()) for _ in range(40)]
        rows = [f"{x:.4f} {3 * x + 2 + dice.gauss(0, 0.1):.4f}\n" for x in xs]
        (HERE / "data" / f"party{party + 1}.txt").write_text("".join(rows))


def write_start(slope: float, intercept: float) -> None:
    tensors = {
        "fc1.weight": {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]},
        "fc1.bias": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]},
    }
    header = json.dumps(tensors).encode()
    file = struct.pack("<Q", len(header)) + header + struct.pack("<2f", slope, intercept)
    (HERE / "start.safetensors").write_bytes(file)


if __name__ == "__main__":
    write_parties()
    write_start(slope=60, intercept=0)
