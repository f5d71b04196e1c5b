"""Nested plain values and arrays, as a file that holds no pickle and is written atomically.

The file is a zip archive: ``tree.json`` has the structure, and each array is a ``.npy`` member.
In the JSON, every value but a scalar or a list is an object with one key, which names its type.
"""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from datetime import time, timedelta
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

FilePath = str | os.PathLike[str]

_TREE = "tree.json"
# Values that are rebuilt from a few simpler ones.
_COMPOUNDS: dict[str, tuple[type, Any, Any]] = {
    "bytes": (bytes, lambda value: [value.hex()], bytes.fromhex),
    "time": (time, lambda value: [value.isoformat()], time.fromisoformat),
    "timedelta": (timedelta, lambda value: [pd.Timedelta(value).to_numpy()], pd.Timedelta),
    "timestamp": (
        pd.Timestamp,
        lambda value: [value.to_numpy(), value.tz and "UTC"],
        lambda moment, zone: pd.Timestamp(moment, tz=zone),
    ),
    "period": (
        pd.Period,
        lambda value: [value.ordinal, value.freqstr],
        lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    ),
    "interval": (pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "range": (range, lambda value: [value.start, value.stop, value.step], range),
}


@contextmanager
def atomic(path: FilePath) -> Iterator[IO[bytes]]:
    """Open a file that takes the place of ``path`` only once it is whole."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no directory {target.parent}.")
    draft = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _pack(value: Any, arrays: list[Any]) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        items = value.ravel().tolist()
        is_text = pd.api.types.infer_dtype(items, skipna=False) == "string"
        return {"objects": items if is_text else _pack(items, arrays)}
    if isinstance(value, np.ndarray | np.generic):
        arrays.append(value)
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_pack(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value), arrays)}
    if isinstance(value, dict) or is_dataclass(value):
        fields = value if isinstance(value, dict) else vars(value)
        return {"dict": [_pack(list(pair), arrays) for pair in fields.items()]}
    for name, (kind, parts, _) in _COMPOUNDS.items():
        if isinstance(value, kind):
            return {name: _pack(parts(value), arrays)}
    raise TypeError(f"{value!r} is a {type(value).__name__}, which cannot be saved without pickle.")


def _unpack(node: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return [item if isinstance(item, str) else _unpack(item, archive) for item in node]
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    if kind in ("array", "scalar"):
        with archive.open(f"{content}.npy") as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
        return array if kind == "array" else array[()]
    items = _unpack(content, archive)
    if kind == "objects":
        return np.fromiter(items, object, len(items))
    if kind in _COMPOUNDS:
        return _COMPOUNDS[kind][2](*items)
    return {"tuple": tuple, "dict": dict}[kind](items)


def write(path: FilePath, header: dict[str, Any], tree: Any) -> None:
    """Write a JSON header and a tree. Named tuples become tuples, and dataclasses dictionaries."""
    arrays: list[Any] = []
    text = json.dumps(header | {"tree": _pack(tree, arrays)})
    with atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_TREE), text, zipfile.ZIP_DEFLATED, 1)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read(path: FilePath, kind: str, newest: int) -> Any:
    """Return the tree of a file whose header has this ``kind``, and a ``format`` that we know."""
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            content = json.loads(archive.read(_TREE))
            if content["kind"] != kind:
                raise ValueError(f"it holds a {content['kind']}")
            if content["format"] <= newest:
                return _unpack(content["tree"], archive)
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            OSError,
            RuntimeError,
            KeyError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(
                f"{path} is not a whole {kind}: it is truncated, damaged, or another kind of file "
                f"({error})."
            ) from None
    raise ValueError(
        f"{path} has format {content['format']}, and this release of sktensor_neural reads formats "
        f"up to {newest}. Upgrade it."
    )
