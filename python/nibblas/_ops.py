"""The extension's functions as torch ops, in `torch.ops.nibblas`.

The public functions call an op only when something needs to see it: `is_traced` tells. Compiled code always
does, so an op in turn skips torch's dispatcher where that has nothing to decide.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C import _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling

from nibblas import _native
from nibblas._layout import PANEL_ROWS, swizzled_shape
from nibblas._native import is_ordinary

Factor = Tensor | float

_library = torch.library.Library("nibblas", "DEF")
_jit_tracing_state = getattr(torch._C, "_get_tracing_state", lambda: None)  # torch.jit is on its way out.


def is_traced(x: Tensor) -> bool:
    if is_dynamo_compiling():
        return True
    if is_ordinary(x):
        return False
    if type(x) is not Tensor:
        return isinstance(x, Tensor)  # The extension has the better error for anything else.
    return x.is_meta or _len_torch_dispatch_stack() > 0 or _jit_tracing_state() is not None


def as_tensor(factor: Factor | None, like: Tensor) -> Any:
    """Ops take a factor as a tensor only."""
    if isinstance(factor, (int, float)):
        return torch.full((), factor, dtype=torch.float32, device=like.device)
    return factor


def usual_dtype(a: Tensor, a_scales: Tensor | None) -> torch.dtype:
    """Of a product."""
    return a.dtype if a_scales is None else torch.bfloat16


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, source: Tensor) -> Tensor:
        ctx.mark_dirty(result)  # Or else it comes back as a view that may not be changed in place.
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError("nibblas is for inference: its products have no gradient")


def forbid_backward(result: Tensor, source: Tensor) -> Tensor:
    """Makes a backward pass to `source` fail, where it would otherwise leave this product out in silence."""
    if not torch.is_grad_enabled() or torch.compiler.is_compiling():
        return result
    guarded: Tensor = _NoBackward.apply(result, source)
    return guarded


def _op(schema: str, kernel: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    """Defines an op, whose fake implementation is the function that is decorated."""

    def register(fake: Callable[..., Any]) -> None:
        name = _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        op = getattr(torch.ops.nibblas, name).default
        # `_op` is what a call runs. Some torches hash the op by it, so this comes before any registration.
        if hasattr(op, "_op"):
            op._op = _native.direct_op(kernel, op._op)
        _library.impl(name, kernel, "CPU")
        _library.impl(name, kernel, "CUDA")
        _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
        torch.library.register_fake(f"nibblas::{name}", fake, lib=_library)

    return register


@_op("measure_global_scale(Tensor x) -> Tensor", _native.measure_global_scale)
def _measure_global_scale(x: Tensor) -> Tensor:
    return x.new_empty((), dtype=torch.float32)


@_op(
    "quantize(Tensor x, Tensor global_scale, Tensor? offsets) -> (Tensor, Tensor)",
    lambda *arguments: _native.quantize(*arguments)[:2],
)
def _quantize(x: Tensor, global_scale: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor]:
    *leading, cols = x.shape
    rows = math.prod(leading)
    if offsets is not None and rows > 0:
        rows = (rows // PANEL_ROWS + offsets.shape[0]) * PANEL_ROWS
    codes = x.new_empty((*leading, cols // 2), dtype=torch.uint8)
    return codes, codes.new_empty(swizzled_shape(rows, cols))


@_op(
    "dequantize(Tensor codes, Tensor scales, Tensor global_scale, ScalarType dtype) -> Tensor",
    _native.dequantize,
)
def _dequantize(codes: Tensor, scales: Tensor, global_scale: Tensor, dtype: torch.dtype) -> Tensor:
    return codes.new_empty((*codes.shape[:-1], 2 * codes.shape[-1]), dtype=dtype)


_OPERANDS = (
    "Tensor a, Tensor? a_scales, Tensor? a_global_scale, Tensor b, Tensor b_scales, Tensor b_global_scale"
)
_OPTIONS = (
    "Tensor? offsets", "Tensor? bias", "Tensor? alpha", "Tensor? row_scale", "Tensor? col_scale",
    "ScalarType? out_dtype",
)  # fmt: skip


@_op(f"gemm({_OPERANDS}, {', '.join(f'{option}=None' for option in _OPTIONS)}) -> Tensor", _native.gemm)
def _gemm(a: Tensor, a_scales: Tensor | None, a_global_scale: Tensor | None, b: Tensor, *rest: Any) -> Tensor:
    given = rest[-1] if isinstance(rest[-1], torch.dtype) else None
    return a.new_empty((*a.shape[:-1], b.shape[-2]), dtype=given or usual_dtype(a, a_scales))


def _write_gemm(*arguments: Any) -> None:
    _native.gemm(*arguments)


@_op(f"gemm_out({_OPERANDS}, {', '.join(_OPTIONS)}, Tensor(a!) out) -> ()", _write_gemm)
def _gemm_out(*arguments: Any) -> None:
    pass
