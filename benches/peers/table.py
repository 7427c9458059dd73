#!/usr/bin/env python3
"""Print lapilli's results beside its peers', each ratio with its target.

Usage: table.py RESULTS...

A results file holds `source case value unit` lines. A later line replaces an earlier one.
"""

import statistics
import sys
from pathlib import Path
from typing import NamedTuple


class Figure(NamedTuple):
    value: float
    unit: str

    def speed(self) -> float:
        """More is faster. Rates end in `/s` and shares in `%`; every other unit is a cost."""
        return self.value if self.unit.endswith(("/s", "%")) else 1 / self.value

    def __str__(self) -> str:
        return f"{self.value:,.{0 if self.value >= 100 else 1 if self.value >= 10 else 2}f} {self.unit}"


class Target(NamedTuple):
    """Our `case` must be `ratio` times as fast as the best of the peer's `ways`, by default its same case."""

    case: str
    peer: str
    ratio: float
    ways: tuple[str, ...] = ()
    required: bool = True


Results = dict[tuple[str, str], Figure]

# A cost counts as flat if a hundred times the live buffers raise it by no more than half.
FLAT = 1 / 1.5
# A cost counts as linear if ten times the work raises it by no more than fifteen times.
LINEAR = 1 / 15
# The targets that have no peer.
BUDGETS: Results = {
    ("budget", "pipeline_24MP"): Figure(10, "ms"),
    ("budget", "heap_live_4096MiB"): Figure(80, "%"),
    ("budget", "program_new_shape"): Figure(3, "ms"),
}
# The operations whose time is that of their loads and stores.
MEMORY_BOUND = ["variance", "l1", "l2", "sum_of_squares", "log_sum_exp", "sum_axes", "product", "sum_i32", "any"]
MEMORY_BOUND += ["cumsum_rows", "log_softmax", "batch_norm", "gather_slices", "scatter_slices"]
MEMORY_BOUND += ["concat", "pad", "flip", "triu", "fill", "arange"]
# Those that read their input twice, scatter their accesses or compute much, and so cannot keep up with a copy.
COSTLIER = ["cumsum", "cumsum_columns", "group_norm", "instance_norm", "l2_norm", "uniform", "normal"]
COSTLIER += ["scatter_add", "gather_elements", "scatter_elements"]
# The quantized formats of 4 bits and more, the smaller ones, and the smaller ones that ggml's Vulkan back end lacks.
LARGE_FORMATS = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "mxfp4", "nvfp4"]
SMALL_FORMATS = ["q1_0", "q2_k", "q3_k", "iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]
PEERLESS_FORMATS = ["q2_0", "tq1_0", "tq2_0"]
# It has a target of its own, apart from the other convolutions.
FILTER_GRADIENT = "conv_filter_gradient"
MODELS = ["qwen3-30b-a3b.q4_k_m", "gpt-oss-20b.mxfp4", "qwen3.5-9b.q4_k_m", "glm-4.7-flash.q4_k_m", "llama-8b.iq4_xs"]
MODELS += ["qwen3-8b.q4_k_m", "gemma3-4b.q4_k_m"]
DENSE = "llama-8b.q4_k_m"
# The share of PyTorch's speed that each network must reach at a batch of 32.
NETWORKS = {"resnet50": 1, "convnext_tiny": 1, "vit_b16": 0.55, "bert_base": 0.55}
TARGETS = [
    Target("start", "wgpu", 1),
    Target("chain", "wgpu", 1, ("chain", "chain_fresh")),
    Target("chain", "floor", 1 / 1.15, ("chain_replay",)),
    Target("independent", "wgpu", 5),
    Target("chain_replay", "floor", 1 / 1.05),
    Target("independent_replay", "floor", 1 / 1.05),
    Target("interleaved_replay", "wgpu", 5, ("interleaved",)),
    Target("round_trip", "wgpu", 2.5),
    Target("round_trip", "cuda", 1, required=False),
    Target("upload_pageable", "wgpu", 3, ("upload_pageable", "upload_pageable_pieces")),
    Target("upload_pageable", "cuda", 1),
    Target("download_pageable", "wgpu", 2, ("download_pageable", "download_pageable_pieces")),
    Target("download_pageable", "cuda", 1),
    Target("upload_pinned", "cuda", 0.9),
    Target("download_pinned", "cuda", 0.9),
    Target("overlap_both", "lapilli", 1 / 1.2, ("overlap_upload", "overlap_compute")),
    Target("alloc_free", "wgpu", 10),
    Target("alloc_free", "cuda", 10),
    Target("alloc_free_live_100000", "lapilli", FLAT, ("alloc_free_live_1000",)),
    Target("dispatch_live_100000", "lapilli", FLAT, ("dispatch_live_1000",)),
    Target("heap_live_4096MiB", "budget", 1),
    *(
        Target(f"{cost}_{pattern}_100000", "lapilli", LINEAR, (f"{cost}_{pattern}_10000",))
        for pattern in ("rows", "temporaries", "wide", "buffers")
        for cost in ("record", "replay", "memory")
    ),
    Target("profiled_replay_10000", "lapilli", LINEAR, ("profiled_replay_1000",)),
    Target("copy_64M", "cuda", 0.92),
    Target("add_64M", "cuda", 0.92),
    Target("gelu_64M", "cuda", 0.92),
    Target("sum_64M", "cuda", 0.95),
    *(Target(f"{name}_64M", "lapilli", 0.8, ("copy_64M",)) for name in MEMORY_BOUND),
    *(Target(f"{name}_64M", "cuda", 1) for name in COSTLIER),
    Target("top_k_128256", "cuda", 1),
    Target("adamw_64M", "cuda", 0.95),
    Target("program_new_shape", "budget", 1),
    Target("program_new_shape_10x", "lapilli", LINEAR, ("program_new_shape",)),
    Target("matvec_f16_14336x4096", "cuda", 0.92),
    *(
        Target(f"matvec_{name}_14336x4096", "lapilli", 0.8 if name == "q8_0" else 0.7, ("copy_64M",))
        for name in LARGE_FORMATS
    ),
    *(Target(f"time_matvec_{name}_14336x4096", "ggml", 1) for name in SMALL_FORMATS),
    *(
        Target(f"time_matvec_{name}_14336x4096", "lapilli", 1, ("time_matvec_q4_k_14336x4096",))
        for name in PEERLESS_FORMATS
    ),
    *(
        Target(f"matmul_q4_k_rows{rows}", "lapilli", 1 / cost, ("matmul_q4_k_rows1",))
        for rows, cost in {8: 1.3, 16: 1.5, 64: 2.5, 128: 4.5}.items()
    ),
    *(Target(f"matmul_q4_k_rows{rows}", "ggml", 1) for rows in (1, 8, 16, 64, 128)),
    *(
        Target(f"matmul_q4_k_rows1_f16_{part}", "lapilli", 1 / 1.05, ("matmul_q4_k_rows1",))
        for part in ("input", "bias")
    ),
    Target("experts_q4_k_tokens1", "lapilli", 1 / 1.3, ("experts_dense_tokens1",)),
    Target("experts_q4_k_tokens512", "lapilli", 1 / 2, ("experts_dense_tokens512",)),
    Target("matmul_f16_1x4096x4096", "cuda", 0.9),
    Target("matmul_f16_64x4096x4096", "cuda", 0.7),
    Target("matmul_f16_4096x3072x768", "cuda", 0.5),
    Target("matmul_f16_tn_768x3072x4096", "cuda", 0.45),
    Target("shapes_aligned_mean", "cuda", 0.65),
    Target("shapes_aligned_worst", "cuda", 0.38),
    Target("shapes_odd_mean", "cuda", 1),
    Target("matmul_f16_4096", "cuda", 0.45),
    Target("matmul_f32_4096", "cuda", 0.75),
    Target("conv3x3", "cuda", 0.4),
    Target("convolutions_mean", "cuda", 0.7),
    Target("convolutions_worst", "cuda", 0.35),
    Target(FILTER_GRADIENT, "cuda", 1 / 5),
    Target("encoders_mean", "cuda", 0.7),
    Target("encoders_worst", "cuda", 0.45),
    Target("softmax_16384x4096", "cuda", 1),
    Target("softmax_75648x197", "cuda", 0.9),
    Target("rms_norm_16384x4096", "cuda", 1),
    Target("fft_256x32768", "cuda", 0.95),
    Target("fft_4096x2048", "cuda", 0.95),
    Target("fft_1000x8192", "cuda", 0.85),
    Target("fft_65536x128", "cuda", 0.85),
    Target("fft_1048576x8", "cuda", 0.85),
    Target("fft2_4096x4096", "cuda", 0.85),
    Target("fft_4099x2048", "cuda", 1),
    Target("fft_convolve", "cuda", 2),
    Target("attention_causal_32x4096x128", "cuda", 0.45),
    Target("attention_causal_32x4096x128", "cuda", 0.7, required=False),
    Target("resize_24MP_to_6MP_bicubic", "cuda", 6),
    Target("box_blur_24MP_r16", "cuda", 8),
    Target("box_blur_24MP_r128", "lapilli", FLAT, ("box_blur_24MP_r16",)),
    *(
        Target(f"{case}_24MP", "lapilli", 0.85, ("copy_64M",))
        for case in ("white_balance", "log_luminance", "chroma", "rotate90", "rotate180")
    ),
    Target("pipeline_24MP", "budget", 1),
    Target("generate_135m", "ggml", 2.5, ("tg128_135m",)),
    Target("tg128_135m", "ggml", 2),
    Target("tg128_1b", "ggml", 1.9),
    Target("tg128_8b", "ggml", 2.1),
    *(Target(f"pp512_{model}", "ggml", 1.1) for model in ("135m", "1b", "8b")),
    *(Target(f"{case}_8b_depth_8192", "ggml", 1) for case in ("tg128", "pp512")),
    Target("pp512_1b_no_matrices", "ggml", 1.3),
    Target("tg128_1b_moltenvk", "lapilli", 0.95, ("tg128_1b_no_matrices",)),
    Target("memory_8b", "ggml", 1 / 1.05),
    *(Target(f"tg128_{model}", "ggml", 1.6) for model in MODELS),
    *(Target(f"pp512_{model}", "ggml", 1.2) for model in MODELS),
    Target(f"pp2048_{DENSE}", "ggml", 1.2),
    *(Target(f"pp{batch}_{DENSE}", "ggml9222", ratio) for batch, ratio in {8: 3, 16: 3, 32: 2.2, 64: 1.5}.items()),
    Target(f"batched8_{DENSE}", "ggml", 2),
    Target(f"serve8_{DENSE}", "lapilli", 2, (f"serve1_{DENSE}",)),
    Target(f"tg128_{DENSE}_depth_16384_cache_q8_0", "ggml", 1.5),
    Target(f"memory_{MODELS[0]}", "ggml", 1 / 1.05),
    *(Target(f"onnx_{name}_f16_b{batch}", "webgpu", 8) for name in NETWORKS for batch in (1, 32)),
    *(Target(f"onnx_{name}_f16_b1_bound", "cuda", 1) for name in NETWORKS),
    *(Target(f"onnx_{name}_f16_b32_bound", "cuda", share) for name, share in NETWORKS.items()),
    *(Target(f"onnx_{name}_f16_b1_first", "webgpu", 1) for name in NETWORKS),
]


def read(paths: list[str]) -> Results:
    results = dict(BUDGETS)
    for path in paths:
        for number, line in enumerate(Path(path).read_text().splitlines(), 1):
            try:
                source, case, value, unit = line.split()
                if not (float(value) > 0 or float(value) == 0 and unit == "%"):
                    raise ValueError
            except ValueError:
                sys.exit(f"{path}:{number}: expected `source case value unit` with a positive value, not `{line}`")
            results[source, case] = Figure(float(value), unit)
    for name, prefix in {
        "shapes_aligned": "shape_aligned_",
        "shapes_odd": "shape_odd_",
        "convolutions": "conv_",
        "encoders": "encoder_",
    }.items():
        results |= summary(results, name, prefix)
    return results


def summary(results: Results, name: str, prefix: str) -> Results:
    """Each side's geometric mean over the cases with a prefix, and its time where lapilli is furthest behind."""
    sides = ("lapilli", "cuda")
    cases = [case for source, case in results if source == "cuda" and case.startswith(prefix)]
    cases = [case for case in cases if case != FILTER_GRADIENT]
    if not cases or any(("lapilli", case) not in results for case in cases):
        return {}
    worst = min(cases, key=lambda case: results["cuda", case].value / results["lapilli", case].value)
    means = {side: statistics.geometric_mean(results[side, case].value for case in cases) for side in sides}
    return {(side, f"{name}_mean"): Figure(means[side], "us") for side in sides} | {
        (side, f"{name}_worst"): results[side, worst] for side in sides
    }


def row(target: Target, results: Results) -> list[str]:
    ours = results.get(("lapilli", target.case))
    ways = {way: results[target.peer, way] for way in target.ways or [target.case] if (target.peer, way) in results}
    best = max(ways, key=lambda way: ways[way].speed(), default=target.case)
    theirs = ways.get(best)
    ratio, verdict = "", "not run"
    if ours and theirs:
        if ours.unit != theirs.unit:
            sys.exit(f"{target.case}: lapilli gives {ours.unit}, but {target.peer} gives {theirs.unit}")
        speedup = ours.speed() / theirs.speed()
        ratio, verdict = f"{speedup:.2f}", "met" if speedup >= target.ratio else "missed"
    peer = target.peer if best == target.case else f"{target.peer} {best}"
    goal = f"{target.ratio:.2f}" + ("" if target.required else " (aim)")
    return [target.case, str(ours or ""), peer, str(theirs or ""), ratio, goal, verdict]


def main(paths: list[str]) -> None:
    results = read(paths)
    head = ["Case", "lapilli", "Peer", "Peer's figure", "Times as fast", "Target", "Result"]
    rows = [row(target, results) for target in TARGETS]
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    for cells in [head, ["-" * width for width in widths], *rows]:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), "|")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
