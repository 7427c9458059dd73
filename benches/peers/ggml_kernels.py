#!/usr/bin/env python3
"""Time ggml's Vulkan back end on the quantized matmuls of the kernels benchmark, and print `case value unit` lines.

Usage: ggml_kernels.py LIBRARY_FOLDER [--quick]

The folder has libggml-base and libggml-vulkan. As in lapilli's benchmark, calls cycle through enough matrices to defeat
the cache, and each waits for the last because they write the same output. Formats that it refuses are left out.
"""

import ctypes
import math
import random
import statistics
import sys
import time
from array import array
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

F32 = 0
FORMATS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_K", "q3_K", "q4_K", "q5_K", "q6_K", "q1_0", "tq1_0", "tq2_0"]
FORMATS += ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs", "mxfp4", "nvfp4"]
K = 4096
POOL_BYTES = 256 << 20
# The matrix repeats after this many blocks. It is a prime, so that a row from the wrong place shows.
PERIOD = 251
# ggml rounds activations to 8 bits, and a sum is about a tenth of √K.
TOLERANCE = 0.01 * math.sqrt(K)


class InitParameters(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


# The result and then the parameters of each function.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_init": (c_void_p, InitParameters),
    "ggml_free": (None, c_void_p),
    "ggml_type_name": (c_char_p, c_int),
    "ggml_type_size": (c_size_t, c_int),
    "ggml_blck_size": (c_int64, c_int),
    "ggml_new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "ggml_mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "ggml_new_graph": (c_void_p, c_void_p),
    "ggml_build_forward_expand": (None, c_void_p, c_void_p),
    "ggml_backend_supports_op": (c_bool, c_void_p, c_void_p),
    "ggml_backend_alloc_buffer": (c_void_p, c_void_p, c_size_t),
    "ggml_backend_buffer_get_base": (c_void_p, c_void_p),
    "ggml_backend_buffer_free": (None, c_void_p),
    "ggml_backend_tensor_alloc": (c_int, c_void_p, c_void_p, c_void_p),
    "ggml_backend_tensor_set": (None, c_void_p, c_char_p, c_size_t, c_size_t),
    "ggml_backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_backend_graph_compute": (c_int, c_void_p, c_void_p),
}


class Peer:
    def __init__(self, folder: Path, is_quick: bool) -> None:
        self.ggml = ctypes.CDLL(str(folder / "libggml-base.so.0"), ctypes.RTLD_GLOBAL)
        for name, (result, *parameters) in SIGNATURES.items():
            function = getattr(self.ggml, name)
            function.restype, function.argtypes = result, parameters
        start = ctypes.CDLL(str(folder / "libggml-vulkan.so.0")).ggml_backend_vk_init
        start.restype = c_void_p
        self.backend = start(c_size_t(0))
        self.is_quick = is_quick
        self.n = 64 if is_quick else 14336

    def type_id(self, name: str) -> int:
        return next(index for index in range(64) if self.ggml.ggml_type_name(index) == name.encode())

    def random_blocks(self, name: str) -> tuple[bytes, list[float]]:
        """A period of blocks with random bits and weights of ordinary size, and those weights."""
        kind, rng = self.type_id(name), random.Random(1)
        decode = getattr(self.ggml, f"dequantize_row_{name}")
        decoded = (ctypes.c_float * self.ggml.ggml_blck_size(kind))()
        blocks: list[bytes] = []
        weights: list[float] = []
        while len(blocks) < PERIOD:
            block = rng.randbytes(self.ggml.ggml_type_size(kind))
            if name == "nvfp4":  # Its scales are unsigned.
                block = bytes(scale & 0x7F for scale in block[:4]) + block[4:]
            decode(block, decoded, c_int64(len(decoded)))
            values = decoded[:]
            if all(abs(value) <= 1 for value in values) and max(values) >= 0.01:
                blocks.append(block)
                weights += values
        return b"".join(blocks), weights

    def place(self, tensors: list[int], size: int, data: bytes = b"") -> int:
        """Puts the tensors at the start of one new buffer, and returns that."""
        buffer: int = self.ggml.ggml_backend_alloc_buffer(self.backend, size)
        for tensor in tensors:
            self.ggml.ggml_backend_tensor_alloc(buffer, tensor, self.ggml.ggml_backend_buffer_get_base(buffer))
        if data:
            self.ggml.ggml_backend_tensor_set(tensors[0], data, 0, size)
        return buffer

    def time(self, graph: int) -> float:
        """The median seconds of a graph, once the GPU is at its full clock."""
        samples: list[float] = []
        while len(samples) < 3 or not self.is_quick and sum(samples[1:]) < 0.15:
            start = time.perf_counter()
            if self.ggml.ggml_backend_graph_compute(self.backend, graph) != 0:
                sys.exit("ggml failed to compute a graph")
            samples.append(time.perf_counter() - start)
        return statistics.median(samples[len(samples) // 2 :])

    def run(self, case: str, name: str, rows: int) -> None:
        ggml, kind, rng = self.ggml, self.type_id(name), random.Random(2)
        size = self.n * K // ggml.ggml_blck_size(kind) * ggml.ggml_type_size(kind)
        count, calls = (1, 2) if self.is_quick else (-(-POOL_BYTES // size), 256)
        context = ggml.ggml_init(InitParameters(16 << 20, None, True))
        x = ggml.ggml_new_tensor_2d(context, F32, K, rows)
        matrices = [ggml.ggml_new_tensor_2d(context, kind, K, self.n) for _ in range(count)]
        outputs = [ggml.ggml_mul_mat(context, matrices[call % count], x) for call in range(calls)]
        if ggml.ggml_backend_supports_op(self.backend, outputs[0]):
            period, weights = self.random_blocks(name)
            data, values = period * (size // len(period) + 1), array("f", (rng.uniform(-1, 1) for _ in range(rows * K)))
            buffers = [self.place([matrix], size, data) for matrix in matrices]
            buffers += [self.place([x], 4 * len(values), values.tobytes()), self.place(outputs, 4 * rows * self.n)]
            graph = ggml.ggml_new_graph(context)
            for output in outputs:
                ggml.ggml_build_forward_expand(graph, output)
            microseconds = 1e6 * self.time(graph) / calls

            sums = (ctypes.c_float * self.n)()
            ggml.ggml_backend_tensor_get(outputs[-1], sums, 4 * (rows - 1) * self.n, 4 * self.n)
            for column in (0, 1, self.n // 2, self.n - 1):
                expected = sum(value * weights[(column * K + k) % len(weights)] for k, value in enumerate(values[-K:]))
                if not abs(sums[column] - expected) <= TOLERANCE:
                    sys.exit(f"{case}: column {column} is {sums[column]}, and should be {expected}")
            print(f"{case} {microseconds:.3f} us", flush=True)
            for buffer in buffers:
                ggml.ggml_backend_buffer_free(buffer)
        ggml.ggml_free(context)


def main(folder: str, is_quick: bool) -> None:
    peer = Peer(Path(folder), is_quick)
    for rows in (1,) if is_quick else (1, 8, 16, 64, 128):
        peer.run(f"matmul_q4_k_rows{rows}", "q4_K", rows)
    for name in FORMATS[:: 8 if is_quick else 1]:
        peer.run(f"time_matvec_{name.lower()}_{peer.n}x{K}", name, 1)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[2:] not in ([], ["--quick"]):
        sys.exit(__doc__)
    try:
        main(sys.argv[1], len(sys.argv) == 3)
    except OSError as error:
        sys.exit(str(error))
