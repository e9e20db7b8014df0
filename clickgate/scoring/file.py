"""A compiled model on disk: one safetensors file, with a header and a checksum among its tensors."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from clickgate.config.schema import Schema
from clickgate.config.values import Frozen
from clickgate.errors import ClickgateError
from clickgate.storage.files import whole_file

FORMAT = 2
"""Format 2 is that of a model with several objectives or a history. Any other is written in format 1."""
Tensors = Mapping[str, NDArray[Any]]
Value = TypeVar("Value")


class Header(Frozen):
    format: int = 1
    family: str
    engine: Literal["fields", "onnx", "hashed"]
    log_schema: Schema


def pack(tensors: Tensors) -> bytes:
    """The tensors with a checksum, as safetensors. The same tensors always give the same bytes."""
    content = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    return safetensors.numpy.save({**content, "checksum": np.array([_checksum(content)], np.int64)})


def unpack(content: bytes) -> dict[str, NDArray[Any]]:
    """The reverse of `pack`. Raises ValueError if the content is damaged."""
    try:
        tensors = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:
        raise ValueError(str(error)) from error
    if tensors.pop("checksum", np.empty(0)).tolist() != [_checksum(tensors)]:
        raise ValueError("its checksum does not match")
    return tensors


def write(path: Path, header: Header, tensors: Tensors) -> None:
    if header.log_schema.objectives or header.log_schema.histories:
        header = header.model_copy(update={"format": FORMAT})
    with whole_file(path) as scratch:
        scratch.write_bytes(
            pack({**tensors, "header": np.frombuffer(header.model_dump_json().encode(), np.uint8)})
        )


def read(content: bytes) -> tuple[Header, Tensors]:
    tensors = unpack(content)
    header = json.loads(tensors.pop("header").tobytes())
    if header["format"] > FORMAT:
        raise ClickgateError("A newer clickgate compiled this model; upgrade to score with it.")
    return Header.model_validate(header), tensors


def within(prefix: str, tensors: Mapping[str, Value], separator: str = ".") -> dict[str, Value]:
    """The tensors, with `prefix` put before each name."""
    return {f"{prefix}{separator}{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Mapping[str, Value], separator: str = ".") -> dict[str, Value]:
    """The reverse of `within`."""
    start = prefix + separator
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def require(condition: object, what: str) -> None:
    """Raise ValueError unless `condition` holds. Kernels check no bounds, so loading must check for them."""
    if not condition:
        raise ValueError(f"{what} is inconsistent")


def _checksum(tensors: Tensors) -> int:
    checksum = 0
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), checksum)
        checksum = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, checksum)
    return checksum
