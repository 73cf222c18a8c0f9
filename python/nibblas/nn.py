"""Layers with NVFP4 weights."""

from nibblas._linear import Linear

__all__ = ["Linear"]
