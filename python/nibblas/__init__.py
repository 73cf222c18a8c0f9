"""Fast NVFP4 matrix multiplication for PyTorch."""

from nibblas import _native, nn
from nibblas._checkpoint import load
from nibblas._gemm import gemm, grouped_gemm, scaled_mm
from nibblas._load_model import load_model
from nibblas._quantize_model import quantize_model
from nibblas._tensor import NVFP4Tensor, quantize

__version__ = _native.version
__all__ = [
    "NVFP4Tensor",
    "gemm",
    "grouped_gemm",
    "load",
    "load_model",
    "nn",
    "quantize",
    "quantize_model",
    "scaled_mm",
]
