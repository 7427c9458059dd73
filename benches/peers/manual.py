#!/usr/bin/env python3
"""Put new figures into the tables of docs/performance.md.

Usage: manual.py PAGE RESULTS...

A table's third heading names the peer, and a row's last cell names the case. A row with no new figures keeps its own.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import table

SOURCES = {
    "ggml-vulkan": "ggml",
    "ggml-vulkan 9222": "ggml9222",
    "WebGPU": "webgpu",
    "PyTorch": "cuda",
    "CUDA": "cuda",
    "wgpu": "wgpu",
    "Bare Vulkan": "floor",
    "lapilli's copy": "lapilli",
}


class Row(NamedTuple):
    line: int
    source: str
    label: str
    ours: str
    theirs: str
    ratio: str
    case: str


def rows(lines: list[str]) -> Iterator[Row]:
    source = ""
    for number, line in enumerate(lines):
        match [cell.strip() for cell in line.split("|")]:
            case ["", _, "lapilli", peer, _, "Case", ""]:
                source = SOURCES[peer]
            case ["", label, ours, theirs, ratio, case, ""] if case.startswith("`"):
                yield Row(number, source, label, ours, theirs, ratio, case.strip("`"))


def main(page: Path, paths: list[str]) -> None:
    results, lines = table.read(paths), page.read_text().splitlines()
    targets = {(target.case, target.peer): target for target in table.TARGETS}
    for row in rows(lines):
        target = targets.get((row.case, row.source), table.Target(row.case, row.source, 1))
        _, ours, _, theirs, ratio, *_ = (cell.replace(" us", " µs") for cell in table.row(target, results))
        if ratio:
            lines[row.line] = f"| {row.label} | {ours} | {theirs} | {ratio} | `{row.case}` |"
        else:
            print(f"there is no new figure for {row.case} beside {row.source}", file=sys.stderr)
    page.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]), sys.argv[2:])
    except OSError as error:
        sys.exit(str(error))
