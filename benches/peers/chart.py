#!/usr/bin/env python3
"""Draw the README's chart from the tables of docs/performance.md, as an SVG on standard output.

Usage: chart.py PAGE
"""

import math
import sys
from pathlib import Path

from manual import rows
from svg import bar, picture, text

# For each peer, its heading and the cases that stand for it, whoever wins.
GROUPS = {
    "ggml": (
        "llama.cpp, beside its own Vulkan back end",
        {
            "tg128_qwen3-8b.q4_k_m": "Decoding, dense 8B",
            "tg128_qwen3-30b-a3b.q4_k_m": "Decoding, mixture of experts",
            "pp512_qwen3-8b.q4_k_m": "Prefill, dense 8B",
            "pp512_qwen3-30b-a3b.q4_k_m": "Prefill, mixture of experts",
        },
    ),
    "cuda": (
        "Kernels, beside PyTorch on CUDA",
        {
            "add_64M": "Element-wise addition",
            "convolutions_mean": "Convolution, mean of real layers",
            "shapes_aligned_mean": "f16 GEMM, mean of real shapes",
            "attention_causal_32x4096x128": "Attention over a long prompt",
        },
    ),
    "wgpu": ("The runtime, beside wgpu", {"chain": "A dependent dispatch", "round_trip": "A round trip"}),
}
WIN, LOSS = "#c2410c", "#64748b"
# Where a ratio of 1 lies, how far a doubling moves a bar's end, and the height of a row.
EVEN, DOUBLING, ROW = 340, 76, 20


def draw(ratios: dict[tuple[str, str], float]) -> str:
    parts = [text(8, 20, "Times as fast as the peer, on a logarithmic scale", 'font-size="14"')]
    y = 28
    for source, (heading, cases) in GROUPS.items():
        parts.append(text(8, y + 20, heading, 'font-weight="bold"'))
        y += 28
        parts.append(bar(EVEN - 0.5, y - 2, 1, ROW * len(cases), "black"))
        for case, label in cases.items():
            length = math.log2(ratio := ratios[source, case]) * DOUBLING
            parts += [
                text(16, y + 12, label),
                bar(EVEN + min(length, 0), y, abs(length), ROW - 4, WIN if length > 0 else LOSS),
                text(EVEN + max(length, 0) + 5, y + 12, f"{ratio:.{2 if ratio < 10 else 1}f}×"),
            ]
            y += ROW
    return picture(parts, y + 8)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        lines = Path(sys.argv[1]).read_text().splitlines()
        print(draw({(row.source, row.case): float(row.ratio) for row in rows(lines)}))
    except OSError as error:
        sys.exit(str(error))
    except KeyError as missing:
        sys.exit(f"{sys.argv[1]} has no row for {missing}")
