#!/usr/bin/env python3
"""Run llama-bench or llama-batched-bench on one device and one model, and print `case value unit` lines.

Usage: llama_bench.py TOOL DEVICE MODEL.gguf [OPTION...]

The options go to the tool. The cases end in the model's name. With nvidia-smi, one is the most memory that llama-bench
took. Every case runs twice and the second counts, because the GPU lowers its clock while pipelines compile.
"""

import json
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def watch_memory() -> "subprocess.Popen[str] | None":
    if not shutil.which("nvidia-smi"):
        return None
    query = ["--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=100"]
    return subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True)


def results_of(command: list[str]) -> Iterator[dict[str, Any]]:
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return (json.loads(line) for line in lines if line.startswith("{"))


def single(command: list[str], name: str) -> dict[str, str]:
    watcher, figures = watch_memory(), {}
    try:
        idle = int(watcher.stdout.readline()) if watcher and watcher.stdout else 0
        # A list of values repeats the cases without loading the model again.
        results = results_of([*command, "--flash-attn", "1,1", "--output", "jsonl"])
    finally:
        if watcher:
            watcher.terminate()
    for result in results:
        case = f"tg{result['n_gen']}" if result["n_gen"] else f"pp{result['n_prompt']}"
        depth = f"_depth_{result['n_depth']}" if result["n_depth"] else ""
        cache = "" if result["type_k"] == "f16" else f"_cache_{result['type_k']}"
        figures[f"{case}_{name}{depth}{cache}"] = f"{statistics.median(result['samples_ts']):.3f} tok/s"
    if watcher and (samples := watcher.communicate()[0].split()):
        figures[f"memory_{name}"] = f"{max(1, max(map(int, samples)) - idle)} MiB"
    return figures


def batched(command: list[str], name: str) -> dict[str, str]:
    results = results_of([*command, "--n-gpu-layers", "99", "--flash-attn", "on", "--output-format", "jsonl"])
    return {f"batched{result['pl']}_{name}": f"{result['speed_tg']:.3f} tok/s" for result in results}


def main(tool: str, device: str, model: str, options: list[str]) -> None:
    # `--device` keeps llama.cpp from turning to its CPU code.
    command = [tool, "--model", model, "--device", device, *options]
    measure = batched if tool.endswith("batched-bench") else single
    for case, figure in measure(command, Path(model).stem).items():
        print(case, figure)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    try:
        main(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:])
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
