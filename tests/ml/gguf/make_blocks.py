#!/usr/bin/env python3
"""Write blocks.json: random blocks of each quantized format, and the weights that the gguf package decodes from them.

Needs gguf and numpy. The tests need only the file that this writes.
"""

import json
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

# Where each format keeps its f16 factors. Any bits are valid in its other bytes.
FACTORS = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
}
# One block for each. The second starts in the middle of a word in some formats, and its factors are subnormal.
MAGNITUDES = [1.0, 3e-5]


def sample(name: str, rng: np.random.Generator) -> dict[str, str]:
    """The blocks, and their weights as little-endian f32, both in hexadecimal."""
    kind = GGMLQuantizationType[name]
    blocks = rng.integers(0, 256, (len(MAGNITUDES), GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    for block, magnitude in zip(blocks, MAGNITUDES, strict=True):
        for at in FACTORS[name]:
            block[at : at + 2] = rng.uniform(-magnitude, magnitude, 1).astype("<f2").view(np.uint8)
    weights = quants.dequantize(blocks, kind).astype("<f4")
    return {"blocks": blocks.tobytes().hex(), "weights": weights.tobytes().hex()}


def main() -> None:
    rng = np.random.default_rng(1)
    samples = {name.replace("_K", "K"): sample(name, rng) for name in FACTORS}
    Path(__file__).with_name("blocks.json").write_text(json.dumps(samples, indent=1) + "\n")


if __name__ == "__main__":
    main()
