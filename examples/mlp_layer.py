"""Runs a model's first MLP layer, with its bias and GELU fused, for a CUDA and a HIP target.

With no file named, it downloads distilbert/distilgpt2; that needs the `hf` extra.
"""

import argparse
import math
import re
import sys
from typing import Any

import ml_dtypes  # noqa: F401  (It lets NumPy read bf16 weights.)
import numpy as np
from places import one_place_per_vendor

import portable_gemm as pg

# What common models call the layer that widens an MLP.
FIRST_LAYER = re.compile(r"(c_fc|fc1|lin1|intermediate\.dense|up_proj|dense_h_to_4h)\.weight$")


def read_layer(path: str | None, layer: str | None) -> tuple[str, Any, Any]:
    """The layer's name, its weights as (inputs, outputs), and its bias."""
    from safetensors import SafetensorError, safe_open

    if path is None:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            layer = layer or first_layer(names)
            weight, bias = (file.get_tensor(f"{layer}.{part}") for part in ("weight", "bias"))
    except SafetensorError as error:
        raise ValueError(f"{path}: {error}") from None
    # GPT-2 stores its weights as (inputs, outputs), and torch.nn.Linear the other way round.
    return layer, weight.T if weight.shape[0] == len(bias) else weight, bias


def first_layer(names: list[str]) -> str:
    found = [name.removesuffix(".weight") for name in names if FIRST_LAYER.search(name)]
    if not found:
        raise ValueError("the file has no MLP layer of a known name; name one with --layer")
    return min(found, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", help="a .safetensors file")
    parser.add_argument("--layer", help="the layer's name, without .weight")
    parser.add_argument("--tokens", type=int, default=128, help="rows of random input")
    arguments = parser.parse_args()
    try:
        layer, weight, bias = read_layer(arguments.file, arguments.layer)
    except ImportError as error:
        parser.error(f"{error}; pip install '.[hf]'")
    except (OSError, ValueError) as error:
        parser.error(str(error))

    x = np.random.default_rng(0).standard_normal((arguments.tokens, len(weight)))
    x, weight, bias = (array.astype(np.float16) for array in (x, weight, bias))
    before = x.astype(np.float64) @ weight.astype(np.float64) + bias
    wanted = before * (1 + np.vectorize(math.erf)(before / math.sqrt(2))) / 2
    print(f"{layer}: {x.shape} by {weight.shape}, in f16")
    for description, place in one_place_per_vendor():
        with pg.use(**place):
            run = pg.plan(x, weight, bias=bias, activation="gelu")
        difference = run(x, weight, bias=bias) - wanted
        print(
            f"{description} ({run.kernel.pipeline} pipeline): relative error "
            f"{np.linalg.norm(difference) / np.linalg.norm(wanted):.2e} against float64, "
            f"largest {abs(difference).max():.2e}"
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
