"""safetensors files for PyTorch. load_file, save_file and safe_open stand in for its own."""

from ._load import IncompatibleKeys, iter_tensors, load_file, load_into
from ._open import TensorSlice, safe_open
from ._save import save_file, save_file_async

__all__ = [
    "IncompatibleKeys",
    "TensorSlice",
    "iter_tensors",
    "load_file",
    "load_into",
    "safe_open",
    "save_file",
    "save_file_async",
]
