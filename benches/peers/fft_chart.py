#!/usr/bin/env python3
"""Draw the speed of the Fourier transforms by length, beside cuFFT's, as an SVG on standard output.

Usage: fft_chart.py RESULTS...

It takes the `fft_length_N` cases of the results files that table.py reads.
"""

import math
import sys

from svg import WIDTH, bar, picture, text
from table import Results, read

# The points in each case's batch, as in benches/fft and cuda_kernels.py.
POINTS = 1 << 23
SOURCES = {"lapilli": ("lapilli", "#c2410c"), "cuda": ("cuFFT", "#2563eb")}
LEFT, RIGHT, TOP, ROW = 90, 60, 56, 22


def kind(length: int) -> str:
    if length & (length - 1) == 0:
        return "Powers of two"
    is_prime = all(length % divisor for divisor in range(2, math.isqrt(length) + 1))
    return "Primes" if is_prime else "Products of small primes"


def speeds(results: Results) -> dict[int, dict[str, float]]:
    """For each length and source, billions of points a second."""
    found: dict[int, dict[str, float]] = {}
    for (source, case), figure in results.items():
        if source in SOURCES and case.startswith("fft_length_"):
            length = int(case.removeprefix("fft_length_"))
            found.setdefault(length, {})[source] = POINTS // length * length / figure.value / 1e3
    return found


def draw(found: dict[int, dict[str, float]]) -> str:
    scale = (WIDTH - LEFT - RIGHT) / max(speed for row in found.values() for speed in row.values())
    parts = [text(8, 20, "Complex f32 transforms, in billions of points a second", 'font-size="14"')]
    for index, (name, color) in enumerate(SOURCES.values()):
        parts.append(text(8 + 70 * index, 40, f"■ {name}", f'fill="{color}"'))
    y = TOP
    for group in ("Powers of two", "Products of small primes", "Primes"):
        parts.append(text(8, y + 12, group, 'font-weight="bold"'))
        y += ROW
        for length in sorted(length for length in found if kind(length) == group):
            parts.append(text(LEFT - 8, y + 13, f"{length:,}", 'text-anchor="end"'))
            for index, (source, (_, color)) in enumerate(SOURCES.items()):
                if speed := found[length].get(source):
                    top, width = y + 9 * index, speed * scale
                    parts.append(bar(LEFT, top, width, 8, color))
                    parts.append(text(LEFT + width + 4, top + 7, f"{speed:.3g}", 'font-size="9"'))
            y += ROW
    return picture(parts, y)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        by_length = speeds(read(sys.argv[1:]))
    except OSError as error:
        sys.exit(str(error))
    if not by_length:
        sys.exit("the results have no fft_length case")
    print(draw(by_length))
