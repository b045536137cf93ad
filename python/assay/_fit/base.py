"""Writes a module's frozen parameters as a base, which is stored and sent apart from its graph."""

import json
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

# Frozen parameters that take at most this many bytes in all stay in the ONNX file.
MOST_INLINE_BYTES = 16 << 20


def write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Writes float32 tensors as a safetensors file, straight from the memory that holds them.

    The library safetensors is not used, since it refuses tensors that overlap or have strides.
    """
    entries, end = {}, 0
    for name, tensor in tensors.items():
        offsets = [end, end + tensor.nbytes]
        entries[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": offsets}
        end = offsets[1]
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)  # The padding lets a reader map the tensors in place.
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for tensor in tensors.values():
            flat = tensor.detach().reshape(-1).contiguous()
            file.write(flat.numpy().view("uint8").data)
