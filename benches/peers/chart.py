#!/usr/bin/env python3
"""Draw lapilli's speed as a ratio to wgpu's, CUDA's and ggml-vulkan's, as an SVG on standard output.

Usage: chart.py FILE

FILE holds the table that table.py prints, as docs/performance.md does. The cases in NAMES are drawn, whoever wins.
A mean or one member stands for each family of matmuls.
"""

import math
import sys
from pathlib import Path
from typing import NamedTuple

from svg import WIDTH, bar, picture, text

PEERS = {"wgpu": "wgpu", "ggml": "ggml's Vulkan back end", "cuda": "CUDA, its libraries and PyTorch"}
NAMES = {
    "start": "Start, to a first result",
    "chain": "A dependent dispatch",
    "independent": "An independent dispatch",
    "interleaved_replay": "64 chains, replayed as a graph",
    "round_trip": "4 KiB up, a kernel, and back",
    "upload_pageable": "Upload",
    "download_pageable": "Download",
    "upload_pinned": "Upload, pinned",
    "download_pinned": "Download, pinned",
    "alloc_free": "Allocate and free",
    "copy_64M": "Copy on the device",
    "add_64M": "Add",
    "gelu_64M": "GELU",
    "sum_64M": "Sum",
    "matvec_f16_14336x4096": "Matrix by vector, f16",
    "matmul_f16_4096": "GEMM, f16, 4,096³",
    "matmul_f32_4096": "GEMM, f32, 4,096³",
    "shapes_aligned_mean": "GEMM, 16-bit, mean of 36 shapes",
    "shapes_odd_mean": "GEMM, odd or f32, mean of 14 shapes",
    "matmul_q4_k_rows1": "Q4_K layer, 1 token",
    **{f"matmul_q4_k_rows{rows}": f"Q4_K layer, {rows} tokens" for rows in (8, 16, 64, 128)},
    "time_matvec_iq2_xs_14336x4096": "IQ2_XS layer, 1 token",
    "conv3x3": "3×3 convolution",
    "softmax_16384x4096": "Softmax",
    "rms_norm_16384x4096": "RMS norm",
    "attention_causal_32x4096x128": "Attention over a prompt",
    "resize_24MP_to_6MP_bicubic": "Bicubic resize",
    "box_blur_24MP_r16": "Box blur",
    "fft_256x32768": "FFTs of 256",
    "fft_1000x8192": "FFTs of 1,000",
    "fft_4096x2048": "FFTs of 4,096",
    "fft_4099x2048": "FFTs of 4,099, a prime",
    "fft_65536x128": "FFTs of 65,536",
    "fft_1048576x8": "FFTs of 1,048,576",
    "fft2_4096x4096": "An FFT of 4,096 × 4,096",
    "fft_convolve": "Convolution by FFT",
    "generate_135m": "Decoding 135M: generate",
    "tg128_135m": "Decoding 135M: llama.cpp",
    "tg128_1b": "Decoding 1B",
    "tg128_8b": "Decoding 8B",
    "tg128_8b_depth_8192": "Decoding 8B after 8,192 tokens",
    "pp512_135m": "A prompt for 135M",
    "pp512_1b": "A prompt for 1B",
    "pp512_8b": "A prompt for 8B",
    "pp512_8b_depth_8192": "A prompt for 8B after 8,192 tokens",
    "memory_8b": "Memory for 8B (less is better)",
}
WIN, LOSS = "#c2410c", "#64748b"
# Where a ratio of 1 lies, and how far a doubling moves a bar's end.
EVEN, DOUBLING, ROW = 340, 46, 17


class Row(NamedTuple):
    ratio: float
    case: str
    figures: str


def read(table: str) -> dict[str, set[Row]]:
    """For each peer, its rows. A case with two targets has two equal rows."""
    found: dict[str, set[Row]] = {peer: set() for peer in PEERS}
    for line in table.splitlines():
        match [cell.strip() for cell in line.split("|")]:
            case ["", case, ours, source, theirs, ratio, _, "met" | "missed", ""]:
                peer, _, way = source.partition(" ")
                if peer in PEERS and case in NAMES and way != "copy_64M":
                    found[peer].add(Row(float(ratio), case, f"{ours.split()[0]} vs {theirs.replace('us', 'µs')}"))
    return found


def draw(found: dict[str, set[Row]]) -> str:
    parts = [text(8, 20, "Times as fast as the peer, on a logarithmic scale", 'font-size="14"')]
    y = 28
    for peer, rows in found.items():
        parts.append(text(8, y + 20, f"Beside {PEERS[peer]}", 'font-weight="bold"'))
        y += 28
        parts.append(bar(EVEN - 0.5, y - 2, 1, ROW * len(rows), "black"))
        for row in sorted(rows, reverse=True):
            length = math.log2(row.ratio) * DOUBLING
            parts += [
                text(16, y + 10, NAMES[row.case]),
                bar(EVEN + min(length, 0), y, abs(length), ROW - 4, WIN if length > 0 else LOSS),
                text(EVEN + max(length, 0) + 5, y + 10, f"{row.ratio:.{2 if row.ratio < 10 else 1}f}×"),
                text(WIDTH - 8, y + 10, row.figures, f'text-anchor="end" font-size="11" fill="{LOSS}"'),
            ]
            y += ROW
    return picture(parts, y + 8)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        by_peer = {peer: rows for peer, rows in read(Path(sys.argv[1]).read_text()).items() if rows}
    except OSError as error:
        sys.exit(str(error))
    if not by_peer:
        sys.exit(f"{sys.argv[1]} has no row with a peer's figure")
    print(draw(by_peer))
