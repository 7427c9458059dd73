#!/usr/bin/env python3
"""Write a Llama-shaped GGUF file with random weights, for timing only.

Speed depends on shapes and formats, not on values, so a host without network can time any size.
Usage: random_gguf.py {135m|1b|8b} {f16|q8_0|q4_0|q4_k} OUT.gguf
"""

import math
import random
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple


class Shape(NamedTuple):
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int


class Format(NamedTuple):
    """A ggml type: blocks of `weights` weights in `size` bytes, which begin with `scales` as f16."""

    type_id: int
    weights: int
    size: int
    scales: tuple[float, ...] = ()


class Tensor(NamedTuple):
    name: str
    dims: tuple[int, ...]
    form: Format

    def size(self) -> int:
        return math.prod(self.dims) // self.form.weights * self.form.size


SHAPES = {
    "135m": Shape(30, 576, 1536, 9, 3, 49152),
    "1b": Shape(16, 2048, 8192, 32, 8, 128256),
    "8b": Shape(32, 4096, 14336, 32, 8, 128256),
}
F32 = Format(0, 1, 4)
FORMATS = {
    "f16": Format(1, 1, 2),
    "q4_0": Format(2, 32, 18, (0.004,)),
    "q8_0": Format(8, 32, 34, (0.0003,)),
    "q4_k": Format(12, 256, 144, (0.0001, 0.00075)),
}
ALIGNMENT = 32
# A prime, so that the rows of a tensor differ.
POOL_BLOCKS = 100_003


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def entry(key: str, value: str | float) -> bytes:
    if isinstance(value, str):
        return string(key) + struct.pack("<I", 8) + string(value)
    if isinstance(value, float):
        return string(key) + struct.pack("<If", 6, value)
    return string(key) + struct.pack("<II", 4, value)


def padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)


def pool(form: Format) -> bytes:
    """Valid blocks, which the tensors repeat. Only the norms are f32, and they are all ones."""
    rng = random.Random(0)
    if form == F32:
        return struct.pack("<f", 1) * POOL_BLOCKS
    if not form.scales:
        return b"".join(struct.pack("<e", rng.gauss(0, 0.02)) for _ in range(POOL_BLOCKS))
    scales = struct.pack(f"<{len(form.scales)}e", *form.scales)
    return b"".join(scales + rng.randbytes(form.size - len(scales)) for _ in range(POOL_BLOCKS))


def tensors(shape: Shape, form: Format) -> Iterator[Tensor]:
    width, hidden = shape.width, shape.hidden
    kv_width = width // shape.heads * shape.kv_heads
    yield Tensor("token_embd", (width, shape.vocabulary), form)
    yield Tensor("output_norm", (width,), F32)
    yield Tensor("output", (width, shape.vocabulary), form)
    for layer in range(shape.layers):
        for name in ("attn_norm", "ffn_norm"):
            yield Tensor(f"blk.{layer}.{name}", (width,), F32)
        for name, dims in (
            ("attn_q", (width, width)),
            ("attn_k", (width, kv_width)),
            ("attn_v", (width, kv_width)),
            ("attn_output", (width, width)),
            ("ffn_gate", (width, hidden)),
            ("ffn_up", (width, hidden)),
            ("ffn_down", (hidden, width)),
        ):
            yield Tensor(f"blk.{layer}.{name}", dims, form)


def header(shape: Shape, listed: list[Tensor]) -> bytes:
    metadata: dict[str, str | float] = {
        "general.architecture": "llama",
        "llama.block_count": shape.layers,
        "llama.context_length": 8192,
        "llama.embedding_length": shape.width,
        "llama.feed_forward_length": shape.hidden,
        "llama.attention.head_count": shape.heads,
        "llama.attention.head_count_kv": shape.kv_heads,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.rope.dimension_count": shape.width // shape.heads,
        "llama.vocab_size": shape.vocabulary,
        "tokenizer.ggml.model": "none",
    }
    head = b"GGUF" + struct.pack("<IQQ", 3, len(listed), len(metadata))
    head += b"".join(entry(key, value) for key, value in metadata.items())
    offset = 0
    for tensor in listed:
        rank = len(tensor.dims)
        head += string(f"{tensor.name}.weight")
        head += struct.pack(f"<I{rank}QIQ", rank, *tensor.dims, tensor.form.type_id, offset)
        offset += tensor.size() + len(padding(tensor.size()))
    return head + padding(len(head))


def main(shape: Shape, form: Format, path: str) -> None:
    if shape.width % form.weights:
        sys.exit(f"this format needs a width that is a multiple of {form.weights}, not {shape.width}")
    listed = list(tensors(shape, form))
    pools = {kind: memoryview(pool(kind)) for kind in (F32, form)}
    with open(path, "wb") as out:
        out.write(header(shape, listed))
        for tensor in listed:
            blocks, size = pools[tensor.form], tensor.size()
            for start in range(0, size, len(blocks)):
                out.write(blocks[: size - start])
            out.write(padding(size))


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in SHAPES or sys.argv[2] not in FORMATS:
        sys.exit(__doc__)
    main(SHAPES[sys.argv[1]], FORMATS[sys.argv[2]], sys.argv[3])
