"""Saved models, FROSTT files, and interchange with TensorLy and pyttb.

For CSV and Parquet, read the file with pandas or polars, and pass the frame.
"""

from ._models import load, save
from ._peers import from_pyttb, from_tensorly, to_pyttb, to_tensorly
from ._tns import read_tns, write_tns

__all__ = [
    "from_pyttb",
    "from_tensorly",
    "load",
    "read_tns",
    "save",
    "to_pyttb",
    "to_tensorly",
    "write_tns",
]
