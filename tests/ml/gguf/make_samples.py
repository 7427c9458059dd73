#!/usr/bin/env python3
"""Write samples.json: what ggml's own code decodes from pseudo-random blocks, and encodes from pseudo-random floats.

Usage: make_samples.py LIBRARY

LIBRARY is a shared library with the functions of ggml 1.0's ggml-quants.c, such as its libggml-base. This needs numpy.
The tests need only the file that it writes, and make the same inputs themselves.
"""

import ctypes
import json
import sys
from pathlib import Path

import numpy as np

# The weights and the bytes of a block.
FORMATS = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q4_K": (256, 144),
    "q5_K": (256, 176),
    "q6_K": (256, 210),
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q2_K": (256, 84),
    "q3_K": (256, 110),
    "iq1_s": (256, 50),
    "iq1_m": (256, 56),
    "iq2_xxs": (256, 66),
    "iq2_xs": (256, 74),
    "iq2_s": (256, 82),
    "iq3_xxs": (256, 98),
    "iq3_s": (256, 110),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
}
ENCODED = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl"]
# Enough to meet every entry of the largest codebook.
DECODED_BLOCKS = 1024
ENCODED_BLOCKS = 12


def random_bytes(count: int) -> np.ndarray:
    """The top bytes of Knuth's 64-bit linear congruential generator, from 1."""
    state, result = 1, bytearray()
    for _ in range(count):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        result.append(state >> 56)
    return np.frombuffer(result, np.uint8)


def digest(weights: np.ndarray) -> str:
    """FNV-1a over the weights' bits, a word at a time. Both zeros count as one, and so does all that is not finite."""
    result = 0xCBF29CE484222325
    for word in np.where(np.isfinite(weights), weights + np.float32(0), np.float32(np.inf)).view(np.uint32):
        result = (result ^ int(word)) * 0x100000001B3 % 2**64
    return f"{result:016x}"


def convert(library: ctypes.CDLL, function: str, source: np.ndarray, target: np.ndarray, weights: int) -> np.ndarray:
    library[function](source.ctypes, target.ctypes, ctypes.c_int64(weights))
    return target


def main(path: str) -> None:
    library, samples = ctypes.CDLL(path), {}
    for name, (length, size) in FORMATS.items():
        count = DECODED_BLOCKS * length
        blocks, weights = random_bytes(DECODED_BLOCKS * size), np.empty(count, np.float32)
        sample = {"digest": digest(convert(library, f"dequantize_row_{name}", blocks, weights, count))}
        if name in ENCODED:
            count = ENCODED_BLOCKS * length
            values = random_bytes(2 * count).view("<i2").astype(np.float32) / np.float32(8192)
            blocks = np.empty(ENCODED_BLOCKS * size, np.uint8)
            sample["encoded"] = convert(library, f"quantize_row_{name}_ref", values, blocks, count).tobytes().hex()
        samples[name.lower()] = sample
    Path(__file__).with_name("samples.json").write_text(json.dumps(samples, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
