"""Matrix products."""

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from nibblas import _native
from nibblas._layout import PANEL_ROWS, swizzle
from nibblas._native import try_gemm
from nibblas._ops import Factor, as_tensor, forbid_backward, is_traced, usual_dtype
from nibblas._tensor import NVFP4Tensor, as_bytes


def gemm(
    a: Tensor | NVFP4Tensor,
    b: NVFP4Tensor,
    *,
    bias: Tensor | None = None,
    alpha: Factor | None = None,
    row_scale: Tensor | None = None,
    col_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`alpha * row_scale[m] * col_scale[n] * (a @ b.T) + bias[n]`, for `a` [..., K] and `b` [N, K].

    A float `a` is never quantized. `alpha` is an extra factor: the operands' global scales are applied
    besides. The result has the dtype of a float `a`, and is otherwise bfloat16.
    """
    if not is_dynamo_compiling():
        result = try_gemm(a, b, None, bias, alpha, row_scale, col_scale, out_dtype, out)
        if result is not None:
            return result
    _check_weights(b)
    a_scales = a_factor = None
    if isinstance(a, NVFP4Tensor):
        if a.offsets is not None or a.scales.dim() == 3:
            raise ValueError("a has groups or experts, but gemm takes one matrix; use grouped_gemm")
        a_scales, a_factor, a = a.scales, a._multiplier, a.codes
    return multiply(
        a, a_scales, a_factor, b.codes, b.scales, b._multiplier, None,
        bias, alpha, row_scale, col_scale, out_dtype, out,
    )  # fmt: skip


def grouped_gemm(
    a: Tensor | NVFP4Tensor,
    b: NVFP4Tensor,
    offsets: Tensor,
    *,
    bias: Tensor | None = None,
    alpha: Factor | None = None,
    row_scale: Tensor | None = None,
    col_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`gemm` of rows `offsets[e - 1]` to `offsets[e]` of `a` with expert e of `b` [E, N, K], in one launch.

    `offsets` is int32 [E], on the operands' device. An NVFP4 `a` comes from `quantize` with the same offsets.
    `bias` and `col_scale` are [E, N]. Rows past the last offset are not written.
    """
    if offsets is None:
        raise TypeError("offsets must be a torch.Tensor, not None")
    if not is_dynamo_compiling():
        result = try_gemm(a, b, offsets, bias, alpha, row_scale, col_scale, out_dtype, out)
        if result is not None:
            return result
    _check_weights(b)
    a_scales = a_factor = None
    if isinstance(a, NVFP4Tensor):
        if a.offsets is None:
            raise ValueError("a was quantized as one matrix; use quantize(x, offsets=offsets)")
        a_scales, a_factor, a = a.scales, a._multiplier, a.codes
    scales = b.scales
    if scales.dim() == 2 and b.codes.dim() == 3 and b.codes.shape[1] % PANEL_ROWS:
        scales = swizzle(b._row_major_scales())  # Quantized as one matrix, so its experts share panels.
    return multiply(
        a, a_scales, a_factor, b.codes, scales, b._multiplier, offsets,
        bias, alpha, row_scale, col_scale, out_dtype, out,
    )  # fmt: skip


def scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    alpha: Factor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`torch._scaled_mm` for NVFP4: codes [M, K/2], column-major codes [K/2, N], and their swizzled scales.

    The operands have no global scales here, so `alpha` is their product. It is applied before the bias. Sums
    are float32 whatever `use_fast_accum` says. The result is bfloat16 by default.
    """
    if scale_result is not None:
        raise ValueError("scale_result is for FP8 results, which nibblas does not make; use alpha")
    if not is_traced(input):
        return _native.scaled_mm(input, mat2, scale_a, scale_b, bias, alpha, out_dtype, out)
    fp4, fp8 = torch.float4_e2m1fn_x2, torch.float8_e4m3fn
    a, a_scales = as_bytes("input", input, fp4), as_bytes("scale_a", scale_a, fp8)
    b, b_scales = as_bytes("mat2", mat2, fp4).t(), as_bytes("scale_b", scale_b, fp8)
    return multiply(a, a_scales, 1.0, b, b_scales, 1.0, None, bias, alpha, None, None, out_dtype, out)


def multiply(
    a: Tensor,
    a_scales: Tensor | None,
    a_factor: Factor | None,
    b: Tensor,
    b_scales: Tensor,
    b_factor: Factor,
    offsets: Tensor | None,
    bias: Tensor | None,
    alpha: Factor | None,
    row_scale: Tensor | None,
    col_scale: Tensor | None,
    out_dtype: torch.dtype | None,
    out: Tensor | None,
) -> Tensor:
    """Any product, traced or not, from its operands' parts. `try_gemm` is the short way for most."""
    if is_traced(a):
        operands = a, a_scales, as_tensor(a_factor, a), b, b_scales, as_tensor(b_factor, a), offsets
        epilogue = bias, as_tensor(alpha, a), row_scale, col_scale
        if out is not None:
            torch.ops.nibblas.gemm_out(*operands, *epilogue, out_dtype, out)
            return out
        # Compiled code would pass the last arguments by keyword, which is slow, if they had their defaults.
        dtype = usual_dtype(a, a_scales) if out_dtype is None else out_dtype
        result: Tensor = torch.ops.nibblas.gemm(*operands, *epilogue, dtype)
    else:
        result = _native.gemm(
            a, a_scales, a_factor, b, b_scales, b_factor, offsets,
            bias, alpha, row_scale, col_scale, out_dtype, out,
        )  # fmt: skip
    return forbid_backward(result, a) if out is None and a.requires_grad else result


def _check_weights(b: object) -> None:
    if not isinstance(b, NVFP4Tensor):
        raise TypeError(f"b must be an NVFP4Tensor, not {type(b).__name__}; make one with quantize()")
    if b.offsets is not None:
        raise ValueError("b was quantized with offsets, which are for a")
