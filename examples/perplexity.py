"""Measures what NVFP4 costs a float model: its perplexity in bf16, W4A16 and W4A4.

    python examples/perplexity.py --text wiki.test.raw

With no --text it reads Python's language reference, which comes with the interpreter.
"""

import argparse
import copy
import math
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import nibblas

WINDOW = 512


@torch.no_grad()
def perplexity(model: Any, tokens: torch.Tensor) -> float:
    windows = [window[None] for window in tokens.split(WINDOW) if len(window) > 1]
    loss = sum(model(window, labels=window).loss.item() * (window.numel() - 1) for window in windows)
    return math.exp(loss / sum(window.numel() - 1 for window in windows))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument(
    "model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a hub name"
)
parser.add_argument("--text", type=Path, help="a UTF-8 file")
parser.add_argument("--tokens", type=int, default=8192, help="how many of the text's tokens to score")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
arguments = parser.parse_args()

text = arguments.text.read_text("utf-8-sig") if arguments.text else "\n".join(topics.values())
tokenizer: Any = transformers.AutoTokenizer.from_pretrained(arguments.model)
tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0, : max(arguments.tokens, 0)]
if len(tokens) < 2:
    parser.error("there must be two tokens or more to score")

tokens = tokens.to(arguments.device)
floats: Any = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
floats.to(arguments.device)
print(f"Perplexity over {len(tokens)} tokens, in windows of {WINDOW}")
print(f"bf16   {perplexity(floats, tokens):.2f}", flush=True)
for mode in ("w4a16", "w4a4"):
    print(
        f"{mode:6} {perplexity(nibblas.quantize_model(copy.deepcopy(floats), mode=mode), tokens):.2f}",
        flush=True,
    )
