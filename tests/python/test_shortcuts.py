"""The ways round torch's slower paths: each is taken, gives the same bits, and hides from nothing."""

import copy
from functools import partial

import pytest
import torch
from torch.nn.modules import module as modules
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import nibblas
from nibblas import _native
from nibblas.nn import Linear

from .programs import run_python
from .reference import assert_same, floats
from .test_compile import op_calls


def test_this_torch_can_say_quickly_that_a_call_is_ordinary():
    x = torch.ones(2, requires_grad=True)
    assert _native.is_ordinary(x.detach()) and not _native.is_ordinary(x)
    with torch.no_grad():
        assert _native.is_ordinary(x)
        assert not any(map(_native.is_ordinary, [None, x.to("meta"), torch.nn.Parameter(x)]))


def test_this_torch_lends_a_tensor_without_a_reference():
    assert _native.exports_directly()


EVERY_CALL = """
import hashlib, sys, torch
device, hidden = sys.argv[1], {name: vars(torch._C).pop(name) for name in sys.argv[2:]}
import nibblas
vars(torch._C).update(hidden)
torch.manual_seed(0)
x, w = (torch.randn(rows, 256, dtype=torch.bfloat16, device=device) for rows in (70, 136))
offsets = torch.tensor([9, 70], dtype=torch.int32, device=device)
a, b, grouped = nibblas.quantize(x), nibblas.quantize(w), nibblas.quantize(x, offsets=offsets)
experts = nibblas.NVFP4Tensor.stack([b, nibblas.quantize(-w)])
results = [a.dequantize(), nibblas.scaled_mm(a.codes, b.codes.T, a.scales, b.scales)]
results += [nibblas.gemm(each, b) for each in (x, a)]
results += [nibblas.grouped_gemm(each, experts, offsets) for each in (x, grouped)]
results += [nibblas.nn.Linear(b, mode=mode)(x) for mode in ("w4a16", "w4a4")]
print(nibblas._native.is_ordinary(x), nibblas._native.exports_directly())
print([hashlib.sha256(each.float().cpu().numpy()).hexdigest() for each in results])
"""


def test_a_torch_that_allows_no_shortcuts_gives_the_same_bits(device):
    shortcuts, expected = run_python("-c", EVERY_CALL, device).splitlines()
    assert shortcuts == "True True"
    assert run_python("-c", EVERY_CALL, device, "DispatchKeySet").splitlines() == ["False False", expected]


def test_the_usual_products_take_the_short_way_and_a_subclass_gets_the_same_bits(device, monkeypatch):
    class Subclass(nibblas.NVFP4Tensor):
        pass

    def disguised(x):
        if isinstance(x, nibblas.NVFP4Tensor):
            return Subclass(x.codes, x.scales, x.global_scale, x.offsets)
        return x

    x, w = floats(6, 64, device=device), floats(2, 128, 64, device=device)
    b, offsets = nibblas.quantize(w[0]), torch.tensor([2, 6], dtype=torch.int32, device=device)
    experts = nibblas.NVFP4Tensor.stack([b, b])
    calls = [
        (nibblas.gemm, x, b),
        (nibblas.gemm, nibblas.quantize(x), b),
        (nibblas.grouped_gemm, x, nibblas.quantize(w), offsets),
        (nibblas.grouped_gemm, nibblas.quantize(x, offsets=offsets), experts, offsets),
    ]
    expected = [function(*map(disguised, operands)) for function, *operands in calls]
    monkeypatch.delattr("nibblas._gemm.multiply")
    for (function, *operands), product in zip(calls, expected, strict=True):
        assert_same(function(*operands), product)


@pytest.mark.parametrize("case", op_calls("cpu"))
def test_a_plain_call_of_an_op_skips_the_dispatcher_and_gets_the_same_bits(device, case):
    op, arguments = getattr(torch.ops.nibblas, case.split(",")[0]).default, op_calls(device)[case]
    kernel, dispatch = op._op.__self__

    def result_of(call):
        copies = copy.deepcopy(arguments)
        result = call(*copies)
        return copies[-1] if result is None else result

    for call in (op, _native.direct_op(kernel, pytest.fail)):
        torch.testing.assert_close(result_of(call), result_of(dispatch), rtol=0, atol=0)


def test_compiled_code_skips_the_dispatcher(device, monkeypatch):
    x, b = floats(70, 64, device=device), nibblas.quantize(floats(40, 64, device=device))
    layer, called = Linear(b, torch.randn(40, device=device), mode="w4a4"), []

    def step(x):
        return layer(x) + nibblas.gemm(x, b)

    def noted(name, kernel, *arguments):
        called.append(name)
        return kernel(*arguments)

    compiled = torch.compile(step, fullgraph=True)
    compiled(x)
    for name in ["measure_global_scale", "quantize", "gemm"]:
        op = getattr(torch.ops.nibblas, name).default
        monkeypatch.setattr(
            op, "_op", _native.direct_op(partial(noted, name, op._op.__self__[0]), pytest.fail)
        )
    assert_same(compiled(x), step(x))
    assert sorted(called) == ["gemm", "gemm", "measure_global_scale", "quantize"]


@pytest.mark.parametrize("kind, method", [(TorchFunctionMode, "function"), (TorchDispatchMode, "dispatch")])
def test_a_mode_sees_an_op(kind, method):
    def note(self, op, types, args=(), kwargs=None):
        seen.append(op)
        return op(*args, **(kwargs or {}))

    seen, arguments = [], op_calls("cpu")["gemm"]
    with type("Mode", (kind,), {f"__torch_{method}__": note})():
        torch.ops.nibblas.gemm.default(*arguments)
    assert seen.count(torch.ops.nibblas.gemm.default) == 1


@pytest.mark.parametrize("position", [0, 3, 7])
def test_a_subclass_sees_an_op(position):
    class Subclass(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_, **__):
            return "seen"

    arguments = list(op_calls("cpu")["gemm, bias"])
    arguments[position] = arguments[position].as_subclass(Subclass)
    assert torch.ops.nibblas.gemm.default(*arguments) == "seen"


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_an_op_takes_keywords_and_wrapped_tensors():
    op, (x, *rest, bias) = torch.ops.nibblas.gemm.default, op_calls("cpu")["gemm, bias"]
    expected = op(x, *rest, bias)
    assert_same(op(x, *rest, bias=bias), expected)
    assert_same(torch.vmap(lambda rows: op(rows, *rest, bias))(x), expected)
    assert_same(torch.func.functionalize(lambda each: op(x, *rest, each + 0))(bias), expected)
    with pytest.raises(ValueError, match="bias has shape"):
        op(x, *rest, bias[1:])


def test_a_profile_shows_ops_and_layers():
    arguments, layer = op_calls("cpu")["gemm"], Linear(nibblas.quantize(floats(40, 64)))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.ops.nibblas.gemm.default(*arguments)
        assert _native.try_linear(layer, arguments[:1]) is None
    assert "nibblas::gemm" in {event.name for event in profile.events()}


@pytest.mark.parametrize("mode", ["w4a16", "w4a4"])
def test_a_bare_layer_skips_torchs_call_and_gets_the_same_bits(device, mode, monkeypatch):
    x = floats(70, 64, device=device)
    layer = Linear(nibblas.quantize(floats(40, 64, device=device)), torch.randn(40, device=device), mode=mode)
    expected = layer(x=x)
    monkeypatch.setattr(Linear, "_project", None)
    assert_same(layer(x), expected)
    assert_same(copy.deepcopy(layer)(x), expected)


def negated(layer, x):
    return -layer._project(x, None, None)


def test_whatever_changes_a_layers_call_is_obeyed_until_it_is_gone(monkeypatch):
    x, layer = floats(3, 64), Linear(nibblas.quantize(floats(40, 64)))
    y = layer(x)
    for register, hook in [
        (layer.register_forward_pre_hook, lambda _, inputs: -inputs[0]),
        (layer.register_forward_hook, lambda _, inputs, output: -output),
        (modules.register_module_forward_pre_hook, lambda _, inputs: -inputs[0]),
        (modules.register_module_forward_hook, lambda _, inputs, output: -output),
    ]:
        with register(hook):
            assert_same(layer(x), -y)
        assert_same(_native.try_linear(layer, (x,)), y)
    for change in [
        lambda patch: patch.setitem(vars(layer), "forward", lambda x: negated(layer, x)),
        lambda patch: patch.setitem(vars(layer), "_compiled_call_impl", lambda x: negated(layer, x)),
        lambda patch: patch.setattr(Linear, "forward", negated),
        lambda patch: patch.setattr(torch.nn.Module, "__call__", negated),
        lambda patch: patch.setattr(layer, "__class__", type("Subclass", (Linear,), {"forward": negated})),
        lambda patch: patch.setitem(layer._buffers, "pre_quant_scale", -x.new_ones(64)),
        lambda patch: patch.setitem(layer._buffers, "global_scale", -layer.global_scale),
    ]:
        with monkeypatch.context() as patch:
            change(patch)
            assert_same(layer(x), -y)
        assert_same(_native.try_linear(layer, (x,)), y)


def test_this_torch_has_no_other_kind_of_forward_hook():
    names = {name for name in torch.nn.Module._call_impl.__code__.co_names if name.endswith("_hooks")}
    own = {f"_{way}_{kind}" for way in ("forward", "backward") for kind in ("hooks", "pre_hooks")}
    assert {name for name in names if not name.startswith("_get")} == own | {f"_global{name}" for name in own}
