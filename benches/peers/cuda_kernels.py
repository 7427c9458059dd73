#!/usr/bin/env python3
"""GPU time of the CUDA libraries, through PyTorch, for the cases of the kernel benchmarks.

Usage: cuda_kernels.py [CASE...]

A CASE may be a pattern, such as `fft_length_*`.
"""

import fnmatch
import math
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F

Shape = tuple[int, ...]

# The largest error allowed, as a share of the largest value, against the same operation in 64 bits.
TOLERANCE = {torch.float16: 5e-3, torch.bfloat16: 2e-2, torch.float32: 1e-4, torch.complex64: 1e-4}
# The moments of two draws of 64M random numbers differ by about 2e-4.
SAMPLING_TOLERANCE = 2e-3
# Calls in one graph. Replaying it keeps the gaps between launches out of the figure.
CALLS = 32


@dataclass(frozen=True)
class Case:
    """An operation on random inputs. Its result is a rate if `moved` or `flops` is given, and else a time."""

    operation: Callable[..., torch.Tensor]
    shapes: list[Shape]
    dtype: torch.dtype = torch.float32
    moved: int = 0
    flops: int = 0
    channels_last: bool = False
    # Whether the result is random numbers, of which only the mean and the standard deviation can be checked.
    is_random: bool = False
    # Turns normal noise into an input, before any timing.
    prepare: Callable[[torch.Tensor], torch.Tensor] | None = None

    def inputs(self) -> list[torch.Tensor]:
        torch.manual_seed(0)
        tensors = (torch.randn(shape, dtype=self.dtype, device="cuda") for shape in self.shapes)
        prepared = (self.prepare(tensor) if self.prepare else tensor for tensor in tensors)
        layouts = {4: torch.channels_last, 5: torch.channels_last_3d} if self.channels_last else {}
        return [
            tensor.contiguous(memory_format=layouts[tensor.dim()]) if tensor.dim() in layouts else tensor
            for tensor in prepared
        ]

    def figure(self, microseconds: float) -> str:
        if self.moved:
            return f"{self.moved / microseconds / 1e3:.3f} GB/s"
        if self.flops:
            return f"{self.flops / microseconds / 1e6:.3f} TFLOP/s"
        return f"{microseconds:.3f} us"


def box_blur(image: torch.Tensor) -> torch.Tensor:
    return F.avg_pool2d(F.avg_pool2d(image, (1, 33), 1, (0, 16)), (33, 1), 1, (16, 0))


def adamw(*tensors: torch.Tensor) -> torch.Tensor:
    """A step on weights, gradients and two running means. Gives the first mean, which settles at the gradients."""
    lists = [[tensor] for tensor in tensors]
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 1e-2, "eps": 1e-8}
    torch._fused_adamw_(*lists, [], [torch.ones((), device="cuda")], **settings, amsgrad=False, maximize=False)
    return tensors[2]


def group_norm(maps: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return F.group_norm(maps, 32, weight, bias, 1e-5)


def channel_norm(operation: Callable[..., torch.Tensor], shape: Shape, vectors: int, channels_last: bool) -> Case:
    """An operation on images, and on vectors with a positive number for each channel."""
    shapes = [shape] + [shape[1:2]] * vectors
    return Case(operation, shapes, moved=8 * math.prod(shape), channels_last=channels_last, prepare=torch.abs)


def by_columns(operation: Callable[..., torch.Tensor]) -> Case:
    """An operation on a matrix and on indices of its shape, each row of which is the same random permutation."""

    def prepare(noise: torch.Tensor) -> torch.Tensor:
        return noise[0, 0].argsort().expand(TABLE).contiguous() if noise.dim() == 3 else noise

    return Case(operation, [TABLE, (1, *TABLE)], moved=16 * N, prepare=prepare)


def matmul(dtype: str, layout: str, sides: str) -> Case:
    """The words of a line of shapes.txt."""
    batches, m, n, k = map(int, sides.split("x"))
    lead = (batches,) if batches > 1 else ()
    shapes = [
        (*lead, k, m) if layout[0] == "t" else (*lead, m, k),
        (*lead, n, k) if layout[1] == "t" else (*lead, k, n),
    ]

    def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a.mT if layout[0] == "t" else a) @ (b.mT if layout[1] == "t" else b)

    return Case(product, shapes, {"f16": torch.half, "bf16": torch.bfloat16, "f32": torch.float32}[dtype])


def convolution(maps: str, filters: str, stride: str, padding: str, groups: str, transposed: str = "") -> Case:
    """The words of a line of convolutions.txt."""
    shapes = [tuple(map(int, text.split("x"))) for text in (maps, filters)]
    channels = shapes[1][1] * int(groups) if transposed else shapes[1][0]
    function = getattr(F, f"conv{'_transpose' if transposed else ''}{len(shapes[0]) - 2}d")

    def convolve(*tensors: torch.Tensor) -> torch.Tensor:
        return function(*tensors, stride=int(stride), padding=int(padding), groups=int(groups))

    return Case(convolve, [*shapes, (channels,)], torch.half, channels_last=True)


def encoder_attention(shape: str) -> Case:
    """The shape of a line of attentions.txt."""
    return Case(F.scaled_dot_product_attention, [tuple(map(int, shape.split("x")))] * 3, torch.half)


def lines_of(name: str) -> list[list[str]]:
    """The words of each case in a file beside this one."""
    return [line.split() for line in Path(__file__).with_name(name).read_text().splitlines() if line[:1].isalpha()]


SHAPES = lines_of("shapes.txt")
N = 1 << 26
ROWS = (16384, 4096)
SQUARE = (4096, 4096)
TABLE = (8192, 8192)
IMAGES = (64, 256, 64, 64)
# The cases of benches/kernels/rows/channels.rs: the operation, the shape and the number of vectors.
CHANNEL_NORMS: dict[str, tuple[Callable[..., torch.Tensor], Shape, int]] = {
    "group_norm_64M": (group_norm, IMAGES, 2),
    "group_norm_2x320x64x64": (group_norm, (2, 320, 64, 64), 2),
    "group_norm_1x128x512x512": (group_norm, (1, 128, 512, 512), 2),
    "instance_norm_64M": (lambda maps, weight, bias: F.instance_norm(maps, weight=weight, bias=bias), IMAGES, 2),
    "batch_norm_64M": (F.batch_norm, IMAGES, 4),
    "l2_norm_64M": (F.normalize, IMAGES, 0),
}
FFTS = [(256, 32768), (1000, 8192), (4096, 2048), (4099, 2048), (65536, 128), (1 << 20, 8)]
# As in benches/fft: powers of two, other products of small primes, and primes.
FFT_LENGTHS = [1 << bits for bits in (4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 18, 20, 22)]
FFT_LENGTHS += [60, 360, 1000, 6561, 44100, 1000000, 127, 1009, 4099, 65537, 1000003]
CASES = {
    "copy_64M": Case(lambda a, b: b.copy_(a), [(N,), (N,)], moved=8 * N),
    "add_64M": Case(torch.add, [(N,), (N,)], moved=12 * N),
    "gelu_64M": Case(lambda a: F.gelu(a, approximate="tanh"), [(N,)], moved=8 * N),
    "sum_64M": Case(torch.sum, [(N,)], moved=4 * N),
    "softmax_16384x4096": Case(lambda rows: rows.softmax(-1), [ROWS]),
    "softmax_75648x197": Case(lambda rows: rows.softmax(-1), [(75648, 197)], torch.half),
    "log_softmax_64M": Case(lambda rows: rows.log_softmax(-1), [ROWS], moved=8 * N),
    "sum_axes_64M": Case(lambda maps: maps.sum((0, 2, 3)), [IMAGES], moved=4 * N),
    "product_64M": Case(lambda rows: rows.prod(-1), [ROWS], moved=4 * N, prepare=lambda noise: 1 + noise / 256),
    "variance_64M": Case(lambda a: a.var(correction=0), [(N,)], moved=4 * N),
    "l1_64M": Case(lambda a: torch.linalg.vector_norm(a, 1), [(N,)], moved=4 * N),
    "l2_64M": Case(torch.linalg.vector_norm, [(N,)], moved=4 * N),
    "sum_of_squares_64M": Case(lambda a: a.dot(a), [(N,)], moved=4 * N),
    "log_sum_exp_64M": Case(lambda a: a.logsumexp(0), [(N,)], moved=4 * N),
    "sum_i32_64M": Case(lambda rows: rows.sum(-1), [ROWS], moved=4 * N, prepare=lambda noise: (1e6 * noise).int()),
    "any_64M": Case(lambda rows: rows.any(-1).view(torch.uint8), [ROWS], moved=N, prepare=lambda noise: noise > 3.5),
    "cumsum_64M": Case(lambda a: a.cumsum(0), [(N,)], moved=8 * N),
    "cumsum_rows_64M": Case(lambda rows: rows.cumsum(1), [(N // 64, 64)], moved=8 * N),
    "cumsum_columns_64M": Case(lambda rows: rows.cumsum(0), [ROWS], moved=8 * N),
    **{name: channel_norm(*words, channels_last=False) for name, words in CHANNEL_NORMS.items()},
    **{f"{name}_nhwc": channel_norm(*words, channels_last=True) for name, words in CHANNEL_NORMS.items()},
    "scatter_add_64M": Case(
        lambda x, tokens: torch.zeros_like(x).index_add_(0, tokens.long(), x),
        [TABLE, TABLE[:1]],
        moved=12 * N,
        prepare=lambda noise: noise.argsort() // 2 if noise.dim() == 1 else noise,
    ),
    "gather_elements_64M": by_columns(lambda x, columns: x.gather(1, columns.long())),
    "scatter_elements_64M": by_columns(lambda x, columns: torch.empty_like(x).scatter_(1, columns.long(), x)),
    "arange_64M": Case(lambda a: torch.arange(N, out=a), [(N,)], moved=4 * N),
    "uniform_64M": Case(lambda a: a.uniform_(), [(N,)], moved=4 * N, is_random=True),
    "normal_64M": Case(lambda a: a.normal_(), [(N,)], moved=4 * N, is_random=True),
    "top_k_128256": Case(lambda logits: logits.topk(50).values, [(1, 128256)]),
    "adamw_64M": Case(adamw, [(N,)] * 4, moved=28 * N, prepare=torch.abs),
    "rms_norm_16384x4096": Case(lambda rows, weight: F.rms_norm(rows, (4096,), weight, 1e-5), [ROWS, (4096,)]),
    "matvec_f16_14336x4096": Case(F.linear, [(1, 4096), (14336, 4096)], torch.half, moved=2 * 14336 * 4096),
    "matmul_f16_4096": Case(torch.matmul, [SQUARE] * 2, torch.half, flops=2 * 4096**3),
    "matmul_f32_4096": Case(torch.matmul, [SQUARE] * 2, flops=2 * 4096**3),
    **{
        f"matmul_f16_{sides}": matmul("f16", "nt", f"1x{sides}")
        for sides in ("1x4096x4096", "64x4096x4096", "4096x3072x768")
    },
    "matmul_f16_tn_768x3072x4096": matmul("f16", "tn", "1x768x3072x4096"),
    **{"_".join(["shape", *words]): matmul(*words[1:]) for words in SHAPES},
    "attention_causal_32x4096x128": Case(
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(1, 32, 4096, 128)] * 3,
        torch.half,
        flops=2 * 32 * 4096**2 * 128,
    ),
    **{name: encoder_attention(shape) for name, shape in lines_of("attentions.txt")},
    "conv3x3": Case(
        lambda maps, filters: F.conv2d(maps, filters, padding=1),
        [(32, 256, 56, 56), (256, 256, 3, 3)],
        torch.half,
        flops=2 * 32 * 56**2 * 256**2 * 9,
        channels_last=True,
    ),
    **{name: convolution(*words) for name, *words in lines_of("convolutions.txt")},
    **{f"fft_{length}x{batch}": Case(torch.fft.fft, [(batch, length)], torch.complex64) for length, batch in FFTS},
    **{f"fft_length_{n}": Case(torch.fft.fft, [((1 << 23) // n, n)], torch.complex64) for n in FFT_LENGTHS},
    "fft_convolve": Case(
        lambda signal, response: torch.fft.ifft(torch.fft.fft(signal) * response),
        [(2048, 4096), (4096,)],
        torch.complex64,
    ),
    "fft2_4096x4096": Case(torch.fft.fft2, [SQUARE], torch.complex64),
    "resize_24MP_to_6MP_bicubic": Case(
        lambda photo: F.interpolate(photo, (2000, 3000), mode="bicubic", antialias=True),
        [(1, 4, 4000, 6000)],
        channels_last=True,
    ),
    "box_blur_24MP_r16": Case(box_blur, [(1, 1, 4000, 6000)]),
}


def measure(work: Callable[[], torch.Tensor]) -> tuple[float, torch.Tensor]:
    """The median microseconds of a call, and what the last timed call gave."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS - 1):
            work()
        result = work()
    result.zero_()
    times = []
    for _ in range(9):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e3 / CALLS)
    return statistics.median(times), result.clone()


def run(name: str, case: Case) -> None:
    inputs = case.inputs()
    microseconds, result = measure(lambda: case.operation(*inputs))
    expected = case.operation(*(tensor.to(torch.promote_types(case.dtype, torch.float64)) for tensor in inputs))
    if case.is_random:
        result, expected = (torch.stack(torch.std_mean(numbers.double())) for numbers in (result, expected))
    error = float((result - expected).abs().max() / expected.abs().max())
    if not error <= (SAMPLING_TOLERANCE if case.is_random else TOLERANCE[case.dtype]):
        sys.exit(f"{name}: wrong result, off by {error:.1e} of the largest value")
    print(name, case.figure(microseconds), flush=True)


def main(names: list[str]) -> None:
    if unknown := [name for name in names if not fnmatch.filter(CASES, name)]:
        sys.exit(f"no case is called {unknown[0]}; there are: {' '.join(CASES)}")
    torch.backends.cuda.matmul.allow_tf32 = False
    for name in (name for pattern in names or CASES for name in fnmatch.filter(CASES, pattern)):
        run(name, CASES[name])


if __name__ == "__main__":
    main(sys.argv[1:])
