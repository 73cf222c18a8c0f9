"""Quantizing a model in memory."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import torch
from torch import Tensor

from nibblas import _native
from nibblas._experts import Experts, GroupedLinear, is_experts, projection_names
from nibblas._layout import BLOCK
from nibblas._linear import Linear, Mode, check_mode
from nibblas._tensor import NVFP4Tensor, quantize

Model = TypeVar("Model", bound=torch.nn.Module)


def quantize_model(model: Model, *, mode: Mode = "w4a16", skip: Iterable[str] = ()) -> Model:
    """Replaces a model's linear layers and experts with NVFP4 ones, in place, and returns it.

    It picks layers and global scales as `nibblas quantize` does: embeddings, the output head and routers stay
    in floats, as does any layer whose name matches a glob in `skip`. After an error the model is as it was.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    check_mode(mode)
    places = _find_layers(model, [skip] if isinstance(skip, str) else list(skip))
    if not places:
        raise ValueError("model holds no float linear layer that can be quantized")

    global_scales: dict[str, float] = defaultdict(float)
    for name, *_ in places:
        group = _native.fused_group(name)
        for weight in _weights(model.get_submodule(name)):
            global_scales[group] = max(global_scales[group], _measure(name, weight))

    # By name, so that each float weight is freed as soon as it is replaced.
    with torch.no_grad():
        for names in places:
            layer = _quantized(
                model.get_submodule(names[0]), global_scales[_native.fused_group(names[0])], mode
            )
            for name in names:
                model.set_submodule(name, layer)
    return model


def linear_weight(module: torch.nn.Module) -> Tensor | None:
    """The [N, K] weight of a module that computes `x @ weight.T + bias` and nothing else."""
    kind = type(module).__name__
    if kind == "Conv1D" and hasattr(module, "nf"):  # GPT-2's.
        return module.get_parameter("weight").T
    # MultiheadAttention reads the weight of its NonDynamicallyQuantizableLinear itself.
    if not isinstance(module, torch.nn.Linear) or kind == "NonDynamicallyQuantizableLinear":
        return None
    return (
        module.weight if type(module).forward is torch.nn.Linear.forward or kind == "FalconLinear" else None
    )


def _weights(module: Any) -> Iterator[Tensor]:
    """[N, K] for a linear layer, two of [E, N, K] for experts, and none for anything else."""
    if is_experts(module):
        for name in projection_names(module):
            yield getattr(module, name).mT if module.is_transposed else getattr(module, name)
    elif (weight := linear_weight(module)) is not None:
        yield weight


def _find_layers(model: torch.nn.Module, skip: list[str]) -> list[list[str]]:
    """Each layer to quantize, as all the names that it goes by."""
    config = getattr(model, "config", None)
    vocabulary = getattr(config, "vocab_size", None) or -1
    names_of: dict[torch.nn.Module, list[str]] = defaultdict(list)
    for name, module in model.named_modules(remove_duplicate=False):
        if name and list(_weights(module)):
            names_of[module].append(name)
        elif name.endswith("experts") and list(module.parameters(recurse=False)):
            warnings.warn(f"experts of type {type(module).__name__} stay in floats", stacklevel=3)

    def matches(name: str, glob: str) -> bool:
        return fnmatchcase(name, glob) or fnmatchcase(f"{name}.weight", glob)

    for glob in skip:
        if not any(matches(name, glob) for names in names_of.values() for name in names):
            warnings.warn(f"skip {glob!r} matches no layer; a glob must match a whole name", stacklevel=3)

    places: list[list[str]] = []
    odd: list[list[str]] = []
    for module, names in names_of.items():
        weights = list(_weights(module))
        rows = weights[0].shape[-2]
        if any(_native.unquantized_role(name, rows, vocabulary) for name in names):
            continue
        if any(matches(name, glob) for name in names for glob in skip):
            continue
        (odd if any(weight.shape[-1] % BLOCK for weight in weights) else places).append(names)
    if odd:
        count = f"{len(odd)} layers, such as {odd[0][0]!r},"
        warnings.warn(f"{count} stay in floats because K is not a multiple of 16", stacklevel=3)
    return places


def _measure(name: str, weight: Tensor) -> float:
    if weight.is_meta:
        raise ValueError(f"layer {name!r} has no weights: it is on the meta device, or offloaded")
    weight = weight.detach()
    if weight.numel() > 0 and not torch.stack(weight.aminmax()).isfinite().all():
        raise ValueError(f"layer {name!r} holds NaN or Inf, which NVFP4 cannot store; mend it, or skip it")
    try:
        return _native.measure_global_scale(weight).item()
    except (TypeError, ValueError) as error:
        raise type(error)(f"layer {name!r} cannot be quantized: {error}") from None


def _quantized(module: Any, global_scale: float, mode: Mode) -> torch.nn.Module:
    layer: torch.nn.Module
    if is_experts(module):
        projections = []
        for name, weights in zip(projection_names(module), _weights(module), strict=True):
            stack = NVFP4Tensor.stack([quantize(expert) for expert in weights])
            projections.append(GroupedLinear(stack, getattr(module, f"{name}_bias", None), mode))
        layer = Experts(module, *projections)
    else:
        (weight,) = _weights(module)
        layer = Linear(quantize(weight.detach(), global_scale=global_scale), module.bias, mode=mode)
    return layer.train(module.training)
