"""Races batch-1 decoding of transformers' Llama in NVFP4 against bf16: Llama-3.1-8B's sizes, random weights.

    python bench/torch/decode.py

Every contender runs the same way: torch.compile on the decoder layer and on the rest, and one CUDA graph for
a whole token. The bf16 model holds the dequantized weights, so the logits must agree, and the exit status is
1 if not.

The style `stock` runs transformers' own decoder layers, and `fused` runs them as a serving engine would.
"""

import argparse
import copy
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers
from timing import capture, describe_card, race, sm_clock
from torch import Tensor
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

import nibblas

LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
TINY = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 3, "vocab_size": 1000}
HEADS, KV_HEADS = 32, 8
CONTEXT = 256  # Attention reads all of the cache at every step.
STEPS = 64
LOGIT_TOLERANCE = 0.1  # For the rounding of each weight and activation to bf16.


class LayerCache:
    """One layer's keys and values. With a cache each, all layers share one compiled function."""

    def __init__(self, config: Any, position: Tensor) -> None:
        shape = (1, config.num_key_value_heads, CONTEXT, config.head_dim)
        self.keys, self.values = (position.new_zeros(shape, dtype=torch.bfloat16) for _ in range(2))
        self.position = position

    def update(self, keys: Tensor, values: Tensor, *_: object, **__: object) -> tuple[Tensor, Tensor]:
        return self.keys.index_copy_(2, self.position, keys), self.values.index_copy_(
            2, self.position, values
        )


def fuse(layers: list[Any]) -> torch.nn.Module:
    if isinstance(layers[0], nibblas.nn.Linear):
        return nibblas.nn.Linear.fuse(layers)
    weight = torch.cat([layer.weight for layer in layers])
    fused = torch.nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    fused.weight = torch.nn.Parameter(weight)
    return fused


class FusedLayer(torch.nn.Module):
    """A decoder layer as serving engines run it: one GEMM for q, k and v, and one for gate and up."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.first_norm, self.second_norm = layer.input_layernorm, layer.post_attention_layernorm
        self.qkv, self.o = fuse([attention.q_proj, attention.k_proj, attention.v_proj]), attention.o_proj
        self.gate_up, self.down = fuse([mlp.gate_proj, mlp.up_proj]), mlp.down_proj

    def forward(
        self, x: Tensor, attention_mask: Tensor, position_embeddings: Any, past_key_values: LayerCache
    ) -> Any:
        heads = self.qkv(self.first_norm(x)).view(1, HEADS + 2 * KV_HEADS, 1, -1)
        query, key, value = heads.split([HEADS, KV_HEADS, KV_HEADS], dim=1)
        query, key = apply_rotary_pos_emb(query, key, *position_embeddings)
        x = x + self.o(attend(query, *past_key_values.update(key, value), attention_mask).view(x.shape))
        gate, up = self.gate_up(self.second_norm(x)).chunk(2, dim=-1)
        return x + self.down(torch.nn.functional.silu(gate) * up)


def attend(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """For one token. Written as sums, which the compiler spreads over the card better than SDPA does."""
    size = query.shape[-1]
    query = query.float().reshape(1, KV_HEADS, -1, 1, size)
    weights = ((query * keys[:, :, None]).sum(dim=-1) / math.sqrt(size) + mask).softmax(dim=-1)
    return (weights[..., None] * values[:, :, None]).sum(dim=-2).to(values.dtype)


@torch.compile(fullgraph=True, dynamic=False)
def embed(model: Any, token: Tensor, position: Tensor) -> tuple[Tensor, Any, Tensor]:
    x = model.embed_tokens(token)
    visible = torch.arange(CONTEXT, device=x.device) <= position
    mask = torch.where(visible, 0, -torch.inf).to(x.dtype).view(1, 1, 1, CONTEXT)
    return x, model.rotary_emb(x, position[None]), mask


@torch.compile(fullgraph=True, dynamic=False)
def run_layer(layer: Any, x: Tensor, rotation: Any, mask: Tensor, cache: LayerCache) -> Any:
    return layer(x, attention_mask=mask, position_embeddings=rotation, past_key_values=cache)


@torch.compile(fullgraph=True, dynamic=False)
def pick(norm: Any, head: Any, x: Tensor, token: Tensor, position: Tensor) -> Any:
    logits = head(norm(x))
    token.copy_(logits.argmax(dim=-1))
    position.add_(1)
    return logits


class Decoder:
    """Greedy decoding, with all its state on the device."""

    def __init__(self, model: Any, style: str) -> None:
        self.model = model
        self.layers = [FusedLayer(layer) if style == "fused" else layer for layer in model.model.layers]
        self.token = torch.zeros(1, 1, dtype=torch.int64, device=model.device)
        self.position = self.token.new_zeros(1)
        self.caches = [LayerCache(model.config, self.position) for _ in model.model.layers]
        for layer in model.model.layers:
            layer.self_attn.layer_idx = 0
        self.step: Callable[[], None] = capture(self._step) if self.token.is_cuda else self._step

    def _step(self) -> None:
        body = self.model.model
        x, rotation, mask = embed(body, self.token, self.position)
        for layer, cache in zip(self.layers, self.caches, strict=True):
            x = run_layer(layer, x, rotation, mask, cache)
        self.logits = pick(body.norm, self.model.lm_head, x, self.token, self.position)

    def generate(self) -> None:
        self.position.zero_()
        for _ in range(STEPS):
            self.step()

    def logits_after(self, prompt: Tensor) -> Tensor:
        self.position.zero_()
        for token in prompt:
            self.token.copy_(token)
            self.step()
        logits: Tensor = self.logits.float().flatten()
        return logits


def size_of(modules: list[torch.nn.Module]) -> int:
    return sum(
        tensor.untyped_storage().nbytes() for module in modules for tensor in module.state_dict().values()
    )


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--check", action="store_true", help="time nothing: check a tiny model, on the CPU")
    parser.add_argument("--style", nargs="+", choices=["stock", "fused"], default=["stock", "fused"])
    arguments = parser.parse_args()
    check_only = arguments.check
    print("Checking a tiny model" if check_only else describe_card())

    torch.manual_seed(0)
    sizes = TINY if check_only else LLAMA_8B
    config = transformers.AutoConfig.for_model(
        "llama", num_attention_heads=HEADS, num_key_value_heads=KV_HEADS, **sizes
    )
    with torch.device("cpu" if check_only else "cuda"):
        floats: Any = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    prompt = torch.randint(config.vocab_size, (16,), device=floats.device)
    unquantized = floats(prompt[None]).logits[0, -1].float()
    packed = nibblas.quantize_model(copy.deepcopy(floats, {id(p): p for p in floats.parameters()}))
    layers = {name: layer for name, layer in packed.named_modules() if isinstance(layer, nibblas.nn.Linear)}
    for name, layer in layers.items():
        floats.get_submodule(name).weight.copy_(layer.weight.dequantize(torch.bfloat16))
    before, after = size_of([floats.get_submodule(name) for name in layers]), size_of(list(layers.values()))
    print(f"Layers: {before / 1e9:.2f} GB in bf16, {after / 1e9:.2f} GB in NVFP4 ({after / before:.1%})")

    expected = floats(prompt[None]).logits[0, -1].float()
    decoders = {
        f"{name} {style}": Decoder(model, style)
        for style in arguments.style
        for name, model in [("bf16", floats), ("w4a16", packed)]
    }
    errors = {
        name: float((d.logits_after(prompt) - expected).norm() / expected.norm())
        for name, d in decoders.items()
    }
    print("Logits against eager bf16:", ", ".join(f"{name} {error:.1%}" for name, error in errors.items()))
    print(f"Quantizing moved them by {(unquantized - expected).norm() / expected.norm():.1%}")

    if not check_only:
        timings = race({name: decoder.generate for name, decoder in decoders.items()}, STEPS)
        print(f"          us a token spread tokens/s speedup    SM clock {sm_clock()}")
        for name, timing in timings.items():
            speedup = timings[name.replace("w4a16", "bf16")].microseconds / timing.microseconds
            print(f"{name:11}{timing} {1e6 / timing.microseconds:8.1f} {speedup:7.2f}")
    return 0 if all(error < LOGIT_TOLERANCE for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
