"""What ONNX's node tests leave out, against the CPU provider: Microsoft's operators, and edge cases."""

import itertools
import unittest
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from harness import IS_FULL, Array, assert_close, integers, make_model, noise, open_session
from onnx import TensorProto
from onnx.helper import make_node

MICROSOFT = "com.microsoft"


class Constant:
    """Marks an input as an initializer."""

    def __init__(self, array: Array) -> None:
        self.array = array


def combinations(*choices: Iterable[Any]) -> list[tuple[Any, ...]]:
    """All of them in a full run, and otherwise five."""
    every = list(itertools.product(*choices))
    return every if IS_FULL else [every[index] for index in np.random.default_rng(1).permutation(len(every))[:5]]


class Operators(unittest.TestCase):
    def check(
        self,
        operator: str,
        inputs: Sequence[Array],
        outputs: Sequence[str] = ("y",),
        *,
        opset: int = 21,
        tolerance: float = 1e-5,
        **attributes: object,
    ) -> None:
        names = ["" if value is None else f"x{slot}" for slot, value in enumerate(inputs)]
        given = {name: value for name, value in zip(names, inputs, strict=True) if name}
        constants = {name: value.array for name, value in given.items() if isinstance(value, Constant)}
        feeds = {name: value for name, value in given.items() if name not in constants}
        node = make_node(operator, names, outputs, **attributes)
        model = make_model([node], feeds, [name for name in outputs if name], constants, opset=opset)
        with self.subTest(operator, shapes=[value.shape for value in feeds.values()], **attributes):
            expected = open_session(model, on_cpu=True).run(None, feeds)
            assert_close(open_session(model).run(None, feeds), expected, tolerance)

    def test_matmul_broadcasts_and_takes_vectors_and_empty_operands(self) -> None:
        shapes = [((7,), (7,)), ((7,), (2, 7, 3)), ((2, 1, 5, 7), (3, 7, 2)), ((0, 7), (7, 3)), ((3, 0), (0, 2))]
        for left, right in shapes:
            self.check("MatMul", [noise(*left), noise(*right)])
        self.check("FusedMatMul", [noise(2, 7, 3), noise(5, 7)], domain=MICROSOFT, transA=1, transB=1, alpha=0.5)

    def test_attention_23_broadcasts_a_mask_of_one_column(self) -> None:
        feed = {"query": noise(1, 2, 3, 8), "keys": noise(1, 2, 5, 8), "values": noise(1, 2, 5, 8)}

        def attend(feed: dict[str, Array], *, on_cpu: bool) -> list[Array]:
            model = make_model([make_node("Attention", list(feed), ["y"])], feed, ["y"], opset=23)
            return list(open_session(model, on_cpu=on_cpu).run(None, feed))

        # The same number for every key of a query changes no weight.
        assert_close(attend(feed | {"mask": noise(3, 1)}, on_cpu=False), attend(feed, on_cpu=True))

    def test_bfloat16_is_computed_in_f32_and_rounded(self) -> None:
        nodes = [
            make_node("Cast", ["x"], ["narrow"], to=TensorProto.BFLOAT16),
            make_node("MatMul", ["narrow", "narrow"], ["square"]),
            make_node("Softmax", ["square"], ["weights"]),
            make_node("Cast", ["weights"], ["y"], to=TensorProto.FLOAT),
        ]
        x = noise(12, 12) / 2
        weights = np.exp(x @ x)
        results = open_session(make_model(nodes, {"x": x}, ["y"])).run(None, {"x": x})
        assert_close(results, [weights / weights.sum(1, keepdims=True)], 1e-2)

    def test_gemm_takes_each_transpose_and_addend(self) -> None:
        for left, right, addend in combinations([0, 1], [0, 1], [None, (), (5,), (3, 1), (3, 5)]):
            a, b = noise(*(3, 9)[:: 1 - 2 * left]), Constant(noise(*(9, 5)[:: 1 - 2 * right]))
            c = None if addend is None else noise(*addend)
            self.check("Gemm", [a, b, c], transA=left, transB=right, alpha=0.5, beta=-2.0)

    def test_einsum_contracts_any_number_of_operands(self) -> None:
        self.check("Einsum", [noise(2, 3, 4, 5), noise(2, 6, 4, 5)], equation="bqhd,bkhd->bhqk")
        self.check("Einsum", [noise(2, 1, 3, 4), noise(1, 5, 4, 6)], equation="...ij,...jk")
        self.check("Einsum", [noise(3, 4), noise(4, 5), noise(5, 2, 3)], equation="ij,jk,klm->li")

    def test_slices_clamp_their_bounds_in_both_directions(self) -> None:
        bounds = [-(2**63), -9, -2, 0, 3, 9, 2**63 - 1]
        for start, end, step in combinations(bounds, bounds, [-3, -1, 1, 2]):
            self.check("Slice", [noise(20, 5), *map(integers, (start, end, -1, step))])

    def test_tuples_of_indices_gather_and_scatter(self) -> None:
        tuples = integers([[0, -1], [2, 1]], [[-3, 3], [1, 0]])
        self.check("GatherND", [noise(3, 4, 9), tuples])
        self.check("GatherND", [noise(2, 3, 4, 5), tuples], batch_dims=1)
        for reduction in ["none", "add", "max"]:
            self.check("ScatterND", [noise(3, 4, 9), tuples, noise(2, 2, 9)], reduction=reduction)
            indices = integers([0, -1, 1], [1, 0, 2])
            self.check("ScatterElements", [noise(4, 3), indices, noise(2, 3)], reduction=reduction)

    def test_old_opsets_keep_their_meaning(self) -> None:
        self.check("Softmax", [noise(2, 3, 4)], opset=11)
        self.check("ReduceMean", [noise(2, 3, 4)], opset=11, axes=[0, -1], keepdims=0)
        self.check("Split", [noise(2, 6)], ["a", "b"], opset=11, axis=1, split=[1, 5])
        self.check("Clip", [noise(9)], opset=9, min=-0.5)

    def test_integers_are_exact_on_the_device_and_on_the_host(self) -> None:
        a, b = integers(-7, 7, -7, 2**53 + 1, 0), integers(2, -2, -2, 3, 5)
        for operator in ["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min"]:
            self.check(operator, [a, b])
            # As the start of a range, the result is computed on the host.
            nodes = [
                make_node("Shape", ["x"], ["shape"]),
                make_node("Sub", ["shape", "nine"], ["negative"]),
                make_node(operator, ["negative", "b"], ["each"]),
                make_node("ReduceSum", ["each"], ["start"], keepdims=0),
                make_node("Range", ["start", "limit", "one"], ["y"]),
            ]
            constants = {"nine": np.array(9), "b": integers(2, -3, 4), "limit": np.array(99), "one": np.array(1)}
            feeds = {"x": noise(2, 5, 14)}
            model = make_model(nodes, feeds, ["y"], constants)
            assert_close(open_session(model).run(None, feeds), open_session(model, on_cpu=True).run(None, feeds))

    def test_quantization_rounds_ties_to_even_and_saturates(self) -> None:
        x = np.arange(-600, 600, dtype=np.float32) * 1.5
        for zero in [np.array(3, np.int8), np.array(128, np.uint8)]:
            self.check("QuantizeLinear", [x, Constant(np.array(3, np.float32)), Constant(zero)])

    def test_integer_matmul_is_exact_past_the_range_of_f32(self) -> None:
        a, b = (254 + noise(2, 3, 700)).round().astype(np.uint8), (254 + noise(700, 5)).round().astype(np.uint8)
        self.check("MatMulInteger", [a, b, np.array(1, np.uint8), np.arange(5, dtype=np.uint8)])

    def test_resize_agrees_on_every_grid(self) -> None:
        grids = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
        for mode, grid, scales in combinations(["nearest", "linear", "cubic"], grids, [(2, 3), (0.65, 1.7)]):
            inputs = [noise(2, 3, 7, 9), None, np.array([1, 1, *scales], np.float32)]
            self.check("Resize", inputs, mode=mode, coordinate_transformation_mode=grid)
        self.check("Resize", [noise(2, 3, 70), None, None, Constant(integers(2, 3, 300))], mode="linear")

    def test_resize_breaks_ties_as_the_cpu_does(self) -> None:
        grids = ["half_pixel", "align_corners", "asymmetric"]
        roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        for grid, rounding, sizes in combinations(grids, roundings, [(28, 12), (21, 2), (41, 82), (7, 9)]):
            inputs = [noise(1, 2, 14, 6), None, None, Constant(integers(1, 2, *sizes))]
            self.check("Resize", inputs, coordinate_transformation_mode=grid, nearest_mode=rounding)

    def test_resize_takes_any_axes_and_antialiases(self) -> None:
        shapes = [((2, 9, 7, 3), (2, 4, 12, 3)), ((1, 2, 5, 9, 8), (1, 2, 7, 4, 3)), ((1, 2, 9, 8), (1, 2, 4, 8))]
        for (before, after), antialias in combinations(shapes, [0, 1]):
            inputs = [noise(*before), None, None, Constant(integers(*after))]
            self.check("Resize", inputs, mode="linear", antialias=antialias)

    def test_the_stft_takes_a_window(self) -> None:
        self.check("STFT", [noise(2, 100, 1), Constant(np.array(5)), noise(20), Constant(np.array(20))])

    def test_fused_activations_and_norms(self) -> None:
        x, (weight, shift, bias) = 4 * noise(2, 3, 70), (Constant(noise(70)) for _ in range(3))
        for operator, inputs in [("Gelu", [x]), ("BiasGelu", [x, bias]), ("FastGelu", [x, bias]), ("QuickGelu", [x])]:
            self.check(operator, inputs, domain=MICROSOFT)
        outputs = ["y", "", "", "sum"]
        self.check("SkipLayerNormalization", [x, noise(2, 3, 70), weight, shift, bias], outputs, domain=MICROSOFT)
        self.check("SkipSimplifiedLayerNormalization", [x, noise(3, 70), weight, bias], outputs, domain=MICROSOFT)
        self.check("SimplifiedLayerNormalization", [x, weight])

    def test_matmul_takes_weights_in_blocks(self) -> None:
        columns, depth, random = 24, 160, np.random.default_rng(2)
        kinds = [(4, False), (4, True), (8, False), (2, False), (2, True)]
        for (bits, has_zeros), block, rows, size in combinations(kinds, [32, 64], [1, 19], [1e-7, 1]):
            blocks = -(-depth // block)
            codes = random.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
            zeros = random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
            weights = [Constant(codes), Constant(size * noise(columns, blocks)), Constant(zeros) if has_zeros else None]
            inputs = [noise(1, rows, depth), *weights, None, Constant(size * noise(columns))]
            settings: dict[str, Any] = {"K": depth, "N": columns, "bits": bits, "block_size": block}
            self.check("MatMulNBits", inputs, domain=MICROSOFT, tolerance=2e-3, **settings)

    def test_rope_takes_positions_or_an_offset(self) -> None:
        positions = [integers(4), integers([0, 1, 2], [9, 7, 3])]
        for interleaved, places, pairs, shape in combinations([0, 1], positions, [4, 2], [(2, 3, 16), (2, 2, 3, 8)]):
            inputs = [noise(*shape), places, Constant(noise(12, pairs)), Constant(noise(12, pairs))]
            settings: dict[str, Any] = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 2 * pairs}
            self.check("RotaryEmbedding", inputs, domain=MICROSOFT, **settings)

    def test_multi_head_attention_takes_masks_and_a_cache(self) -> None:
        for past, is_causal, is_masked, new in combinations([0, 4], [0, 1], [False, True], [3, 5]):
            kept = (np.arange(past + new) < integers([past + new], [2])).astype(np.int32) if is_masked else None
            cache = [noise(2, 2, past, 8) if past else None for _ in range(2)]
            inputs = [noise(2, 3, 16), noise(2, new, 16), noise(2, new, 16), noise(48), kept]
            inputs += [noise(1, 2, 3, past + new), *cache]
            outputs = ["y", "keys", "values"] if past else ["y"]
            self.check("MultiHeadAttention", inputs, outputs, domain=MICROSOFT, num_heads=2, unidirectional=is_causal)
        cross = [noise(2, 3, 16), noise(2, 2, 5, 8), noise(2, 2, 5, 8), noise(48)]
        self.check("MultiHeadAttention", cross, domain=MICROSOFT, num_heads=2)
        for mask in [integers([1, 1, 1], [1, 1, 0]), integers(3, 2), integers(3, 2, 1, 0)]:
            inputs = [noise(2, 3, 16), noise(16, 48), noise(48), mask.astype(np.int32)]
            self.check("Attention", inputs, domain=MICROSOFT, num_heads=2)

    def test_grouped_query_attention_takes_prompts_and_tokens(self) -> None:
        # The new tokens, the capacity of the past cache, and each sequence's length afterwards.
        steps = [(5, 0, [5, 5]), (20, 30, [20]), (1, 6, [7, 4]), (3, 4, [7]), (1, 12, [5, 9])]
        extras: list[dict[str, Any]] = [{}, {"local_window_size": 3}, {"softcap": 0.5}, {"smooth_softmax": 1}]
        for (rows, past, lens), rotary, is_packed, extra in combinations(steps, [None, 0, 1], [False, True], extras):
            batch, widths = len(lens), [128] if is_packed else [64, 32, 32]
            inputs = [*(noise(batch, rows, width) for width in widths), None, None][:3]
            inputs += [noise(batch, 2, past, 16), noise(batch, 2, past, 16)]
            inputs += [np.array(lens, np.int32) - 1, np.array(max(lens), np.int32)]
            settings = {"num_heads": 4, "kv_num_heads": 2, **extra}
            if rotary is not None:
                inputs += [Constant(noise(32, 8)), Constant(noise(32, 8))]
                settings |= {"do_rotary": 1, "rotary_interleaved": rotary}
            self.check("GroupQueryAttention", inputs, ["y", "keys", "values"], domain=MICROSOFT, **settings)

    def test_a_first_prompt_counts_from_its_first_position(self) -> None:
        inputs = [noise(2, 3, 64), noise(2, 3, 32), noise(2, 3, 32), noise(2, 2, 0, 16), noise(2, 2, 0, 16)]
        inputs += [np.array([2, 2], np.int32), np.array(3, np.int32), Constant(noise(16, 8)), Constant(noise(16, 8))]
        inputs += [integers([1, 1, 2], [5, 6, 7])]
        settings: dict[str, Any] = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
        self.check("GroupQueryAttention", inputs, ["y", "keys", "values"], domain=MICROSOFT, **settings)

    def test_a_sum_of_halves_may_pass_their_range_on_its_way(self) -> None:
        terms = {f"x{slot}": np.full(70, term, np.float16) for slot, term in enumerate([60000, 60000, -60000])}
        model = make_model([make_node("Sum", list(terms), ["y"])], terms, ["y"])
        assert_close(open_session(model).run(None, terms), [terms["x0"]])

    def test_convolution_takes_each_kind_of_padding(self) -> None:
        paddings = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
        for operator, axes, auto_pad, stride in combinations(["Conv", "ConvTranspose"], [1, 2, 3], paddings, [1, 2]):
            inputs = [noise(2, 4, *(7, 6, 5)[:axes]), Constant(noise(4, 2, *(4, 3, 2)[:axes])), Constant(noise(4))]
            pads = [*(2, 0, 1)[:axes], *(0, 1, 1)[:axes]] if auto_pad == "NOTSET" else None
            self.check(operator, inputs, group=2, auto_pad=auto_pad, pads=pads, strides=[stride] * axes)

    def test_pooling_rounds_up_and_pads_unevenly(self) -> None:
        kinds: list[tuple[str, dict[str, Any]]] = [("MaxPool", {}), ("AveragePool", {})]
        kinds += [("AveragePool", {"count_include_pad": 1})]
        for (operator, extra), axes, ceil_mode in combinations(kinds, [1, 2, 3], [0, 1]):
            window = {"kernel_shape": (3, 2, 3)[:axes], "pads": (*(1, 0, 2)[:axes], *(0, 1, 1)[:axes]), **extra}
            self.check(operator, [noise(2, 3, *(9, 6, 5)[:axes])], strides=[2] * axes, ceil_mode=ceil_mode, **window)

    def test_recurrent_layers_take_lengths_and_states(self) -> None:
        kinds: list[tuple[str, int, dict[str, Any]]] = [("LSTM", 4, {}), ("GRU", 3, {"linear_before_reset": 1})]
        kinds += [("GRU", 3, {})]
        for (operator, gates, extra), direction, clip in combinations(kinds, ["reverse", "bidirectional"], [None, 0.7]):
            ways, states = 1 + (direction == "bidirectional"), gates - 2
            inputs = [noise(5, 3, 4), noise(ways, gates * 6, 4), noise(ways, gates * 6, 6), noise(ways, gates * 12)]
            inputs += [np.array([5, 0, 2], np.int32), *(noise(ways, 3, 6) for _ in range(states))]
            outputs = ["y", "hidden", "cell"][: 1 + states]
            self.check(operator, inputs, outputs, hidden_size=6, direction=direction, clip=clip, **extra)
