#!/usr/bin/env python3
"""Write peers.json: what Pillow and SciPy make of one small picture.

Needs numpy, Pillow and SciPy. The tests need only the file that this writes.
"""

import json
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from scipy import ndimage

WIDTH, HEIGHT = 14, 10
# Smaller by a whole factor and by a fraction, larger, and one of each.
SIZES = [(7, 5), (4, 3), (21, 3), (6, 15)]
FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "box": Image.Resampling.BOX,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos3": Image.Resampling.LANCZOS,
}


def case(operation: str, argument: float, pixels: ArrayLike) -> str:
    array = np.asarray(pixels, dtype=np.float64)
    values = array.round(5).ravel().tolist()
    fields = {"operation": operation, "argument": argument, "size": array.shape[::-1], "values": values}
    return json.dumps(fields, separators=(",", ":"))


def main() -> None:
    source = np.random.default_rng(1).random((HEIGHT, WIDTH)).round(2).astype(np.float32)
    picture = Image.fromarray(source)
    cases = [
        case("source", 0, source),
        *(case(name, 0, picture.resize(size, method)) for name, method in FILTERS.items() for size in SIZES),
        *(case("subsample", factor, picture.reduce(factor)) for factor in (2, 3)),
        *(case("box_blur", r, ndimage.uniform_filter(source, 2 * r + 1, mode="nearest")) for r in (1, 5, 20)),
        *(case("gaussian_blur", s, ndimage.gaussian_filter(source, s, mode="nearest")) for s in (0.6, 2.0, 9.0)),
        *(case("median", r, ndimage.median_filter(source, 2 * r + 1, mode="nearest")) for r in (1, 2, 4)),
    ]
    Path(__file__).with_name("peers.json").write_text("[\n" + ",\n".join(cases) + "\n]\n")


if __name__ == "__main__":
    main()
