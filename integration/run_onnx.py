"""Runs models in onnxruntime, as a user would who does no scaling.

run_onnx.py rows FILE.npz FILE.npy   saves the test rows of an archive, for assay predict
run_onnx.py run MODEL ROWS...        prints, for each pair of a model and a .npy or a .csv file of
                                     numbers, the outputs of every row at several batch sizes
"""

import json
import sys
from typing import Any

import numpy as np
import onnx
import onnxruntime

TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}


def outputs(model: str, path: str) -> list[Any]:
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model)
    if path.endswith(".csv"):
        table = np.genfromtxt(path, delimiter=",", names=True)
        columns = {taken.name: table[taken.name] for taken in session.get_inputs()}
        return run(session, columns)
    taken, rows = session.get_inputs()[0], np.load(path)
    if rows.dtype == np.uint8:  # an image's values run from 0 to 1
        rows = rows / 255
    if rows.ndim == 4 and taken.shape[-1] == 3:
        rows = rows.transpose(0, 2, 3, 1)
    if len(taken.shape) == 2:
        rows = rows.reshape(len(rows), -1)
    return run(session, {taken.name: rows.astype(TYPES[taken.type])})


def run(session: onnxruntime.InferenceSession, inputs: dict[str, Any]) -> list[Any]:
    """Returns the outputs of every row, at each of several batch sizes."""
    results, rows = [], len(next(iter(inputs.values())))
    for size in (1, 5, rows):
        batches = [{k: v[i : i + size] for k, v in inputs.items()} for i in range(0, rows, size)]
        parts = [session.run(None, batch)[0] for batch in batches]
        results.append(np.concatenate(parts).reshape(rows, -1).tolist())
    return results


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["rows", archive, path]:
            np.save(path, np.load(archive)["x_test"])
        case ["run", *pairs] if pairs:
            print(json.dumps([outputs(*pairs[i : i + 2]) for i in range(0, len(pairs), 2)]))
        case _:
            sys.exit(__doc__)
