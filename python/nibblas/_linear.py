"""The linear layer, and what it shares with a layer of experts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from nibblas._gemm import multiply
from nibblas._native import find_linear, try_linear, try_projection
from nibblas._ops import Factor, as_tensor, forbid_backward
from nibblas._tensor import NVFP4Tensor, checked_multiplier, quantize

Mode = Literal["w4a16", "w4a4"]

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)


def check_mode(mode: object) -> None:
    if mode not in ("w4a16", "w4a4"):
        raise ValueError(f"mode is {mode!r}; it must be 'w4a16' or 'w4a4'")


class Projection(torch.nn.Module):
    """An NVFP4 weight, [N, K] or [E, N, K], and the factors around its product."""

    codes: Tensor
    scales: Tensor
    global_scale: Tensor
    col_scale: Tensor | None
    input_scale: Tensor | None
    pre_quant_scale: Tensor | None
    bias: torch.nn.Parameter | None

    def __init__(
        self,
        weight: NVFP4Tensor,
        bias: Tensor | None,
        mode: Mode,
        input_scale: Tensor | None = None,
        pre_quant_scale: Tensor | None = None,
        col_scale: Tensor | None = None,
    ) -> None:
        super().__init__()
        check_mode(mode)
        self.mode = mode
        self.out_features, self.in_features = weight.shape[-2:]
        self.register_buffer("codes", weight.codes)
        self.register_buffer("scales", weight.scales)
        # Copies, since layers often share these, and a saved file may not hold one tensor twice.
        factors = {
            "global_scale": weight.global_scale,
            "col_scale": col_scale,
            "input_scale": input_scale,
            "pre_quant_scale": pre_quant_scale,
        }
        for name, factor in factors.items():
            self.register_buffer(name, None if factor is None else factor.detach().clone())
        self.register_parameter("bias", None if bias is None else torch.nn.Parameter(bias.detach(), False))

    @property
    def weight(self) -> NVFP4Tensor:
        """Without `col_scale`, which holds the multipliers of a fused layer's parts."""
        return NVFP4Tensor(self.codes, self.scales, self.global_scale)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, mode={self.mode}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Behind `.to()`, `.half()` and the like. Buffers follow the device, but keep their dtype."""
        buffers = {id(buffer) for buffer in self.buffers()}

        def without_casting_buffers(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return (
                tensor.to(result.device) if id(tensor) in buffers and result.dtype != tensor.dtype else result
            )

        return torch.nn.Module._apply(self, without_casting_buffers, recurse)

    def _project(self, x: Tensor, expert_of_row: Tensor | None, offsets: Tensor | None) -> Tensor:
        buffers: dict[str, Any] = self._buffers  # A module's attributes are slow to look up.
        if (factors := buffers["pre_quant_scale"]) is not None:
            self._check_input(x)
            x = (x * (factors if expert_of_row is None else factors[expert_of_row])).to(x.dtype)
        if not is_dynamo_compiling() and (y := try_projection(self, x, offsets)) is not None:
            return y

        b, b_scales, b_factor = buffers["codes"], buffers["scales"], buffers["global_scale"]
        bias, col_scale, scale = self._parameters["bias"], buffers["col_scale"], buffers["input_scale"]
        self._check_input(x)
        a, a_scales, a_factor = x, None, None
        if self.mode == "w4a4":
            quantized = quantize(x, global_scale=scale, offsets=offsets)
            a, a_scales, a_factor = quantized.codes, quantized.scales, quantized._multiplier
        elif x.dtype is torch.float32 and x.is_cuda:
            a = x.to(torch.bfloat16)
        y = multiply(
            a, a_scales, a_factor, b, b_scales, b_factor, offsets, bias, None, None, col_scale, x.dtype, None
        )
        return forbid_backward(y, x) if a is not x and x.requires_grad and not y.requires_grad else y

    def _check_input(self, x: Tensor) -> None:
        if not isinstance(x, Tensor) or x.dtype not in _FLOATS:
            found = x.dtype if isinstance(x, Tensor) else type(x).__name__
            raise TypeError(f"x must be a torch.Tensor of bfloat16, float16 or float32, not {found}")
        if not (shape := x.shape) or shape[-1] != self.in_features:
            raise ValueError(f"x has shape {list(shape)}, but in_features is {self.in_features}")


class Linear(Projection):
    """`(x * pre_quant_scale) @ weight.T + bias`, in x's dtype.

    In mode "w4a4", x is quantized with the multiplier `input_scale`, or with one measured from each x. In
    mode "w4a16" it is used as it is, except that a GPU rounds float32 to bfloat16.
    """

    def __init__(
        self,
        weight: NVFP4Tensor,
        bias: Tensor | None = None,
        *,
        mode: Mode = "w4a16",
        input_scale: Factor | None = None,
        pre_quant_scale: Tensor | None = None,
    ) -> None:
        if not isinstance(weight, NVFP4Tensor):
            raise TypeError(
                f"weight must be an NVFP4Tensor, not {type(weight).__name__}; make one with quantize()"
            )
        if len(weight.shape) != 2 or weight.offsets is not None:
            raise ValueError(f"weight has shape {list(weight.shape)}; it must be one [N, K] matrix")
        _check_vector("bias", bias, weight.shape[0], weight.device)
        _check_vector("pre_quant_scale", pre_quant_scale, weight.shape[1], weight.device)
        if input_scale is not None:
            input_scale = checked_multiplier("input_scale", input_scale, weight.codes)
        super().__init__(weight, bias, mode, as_tensor(input_scale, weight.codes), pre_quant_scale)

    @staticmethod
    def fuse(layers: Sequence[Linear]) -> Linear:
        """One layer that gives the outputs of `layers` side by side, such as q, k and v.

        Nothing is requantized: each part keeps its global scale. The input scale is the largest of theirs,
        and is measured if one of them has none.
        """
        if not all(isinstance(layer, Linear) for layer in layers):
            raise TypeError("layers must be a sequence of nibblas.nn.Linear")
        if len({(layer.in_features, layer.mode, layer.codes.device) for layer in layers}) != 1:
            raise ValueError("layers must be one or more, with the same in_features, mode and device")
        first = layers[0]
        if not all(_same(layer.pre_quant_scale, first.pre_quant_scale) for layer in layers):
            raise ValueError("layers differ in pre_quant_scale, so they cannot share an input")

        codes = torch.cat([layer.codes for layer in layers])
        scales = torch.cat([layer.weight._row_major_scales() for layer in layers])
        input_scales = [layer.input_scale for layer in layers if layer.input_scale is not None]
        bias = None
        if any(layer.bias is not None for layer in layers):
            some = next(layer.bias for layer in layers if layer.bias is not None)
            bias = torch.cat([some.new_zeros(n.out_features) if n.bias is None else n.bias for n in layers])
        fused = Linear(
            NVFP4Tensor.from_parts(codes, scales, 1.0, layout="row-major"),
            bias,
            mode=first.mode,
            input_scale=torch.stack(input_scales).amax() if len(input_scales) == len(layers) else None,
            pre_quant_scale=first.pre_quant_scale,
        )
        fused.col_scale = torch.cat([layer._column_multipliers() for layer in layers])
        return fused

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Torch's, which is skipped where it would do nothing but the product."""
        if not (kwargs or is_dynamo_compiling()) and (y := try_linear(self, args)) is not None:
            return y
        return super().__call__(*args, **kwargs)

    def forward(self, x: Tensor) -> Tensor:
        return self._project(x, None, None)

    def _column_multipliers(self) -> Tensor:
        each = self.global_scale.expand(self.out_features)
        return each if self.col_scale is None else each * self.col_scale


find_linear(Linear)


def _check_vector(name: str, vector: Tensor | None, size: int, device: torch.device) -> None:
    if vector is None:
        return
    if not isinstance(vector, Tensor) or not vector.is_floating_point():
        raise TypeError(f"{name} must be a torch.Tensor of floats")
    if vector.shape != (size,) or vector.device != device:
        raise ValueError(
            f"{name} is {list(vector.shape)} on {vector.device}; it must be [{size}] on {device}"
        )


def _same(one: Tensor | None, other: Tensor | None) -> bool:
    return one is other if one is None or other is None else torch.equal(one, other)
