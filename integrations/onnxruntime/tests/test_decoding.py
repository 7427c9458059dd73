"""Loops that decode with a KV cache on the device."""

import unittest

import harness
import numpy as np
from harness import Array, assert_close, integers, logged, make_model, noise, open_session
from onnx import TensorProto
from onnx.helper import make_node
from test_sessions import on_device

HEADS, SIZE = 2, 16
WIDTH = HEADS * SIZE


def decoder(**settings: object) -> harness.Model:
    """Two layers of attention, whose lengths come from a mask as in the exports of onnxruntime-genai."""
    nodes = [
        make_node("ReduceSum", ["mask", "one"], ["counts"], keepdims=0),
        make_node("Sub", ["counts", "one"], ["last"]),
        make_node("Cast", ["last"], ["lens"], to=TensorProto.INT32),
        make_node("Shape", ["mask"], ["shape"]),
        make_node("Gather", ["shape", "index"], ["width"]),
        make_node("Cast", ["width"], ["total"], to=TensorProto.INT32),
    ]
    inputs = {"x0": noise(1, 1, WIDTH), "mask": integers([1])}
    constants = {"one": integers(1), "index": np.array(1), "cos": noise(400, SIZE // 2), "sin": noise(400, SIZE // 2)}
    settings |= {"domain": "com.microsoft", "num_heads": HEADS, "kv_num_heads": HEADS, "do_rotary": 1}
    for layer in range(2):
        pasts, presents = ([f"{time}{2 * layer + part}" for part in range(2)] for time in ("past", "present"))
        arguments = [f"packed{layer}", "", "", *pasts, "lens", "total", "cos", "sin"]
        nodes.append(make_node("MatMul", [f"x{layer}", f"weight{layer}"], [f"packed{layer}"]))
        nodes.append(make_node("GroupQueryAttention", arguments, [f"x{layer + 1}", *presents], **settings))
        inputs |= {name: noise(1, HEADS, 1, SIZE) for name in pasts}
        constants[f"weight{layer}"] = noise(WIDTH, 3 * WIDTH) / 3
    return make_model(nodes, inputs, ["x2", *(f"present{index}" for index in range(4))], constants)


class SharedCaches(unittest.TestCase):
    def decode(self, model: harness.Model, lens: list[int], capacity: int, steps: int) -> list[str]:
        """Compares each step with the CPU provider's, and returns the log."""
        reference = open_session(model, on_cpu=True)
        is_used = np.arange(capacity)[:, None] < integers(*lens)[:, None, None, None]
        pasts = [noise(len(lens), HEADS, capacity, SIZE) * is_used for _ in range(4)]
        caches = [on_device(np.where(is_used, past, np.float32("nan"))) for past in pasts]
        with logged() as lines:
            session = open_session(model, log=harness.VERBOSE)
            binding = session.io_binding()
            binding.bind_output("x2")
            for index, cache in enumerate(caches):
                binding.bind_ortvalue_input(f"past{index}", cache)
                binding.bind_ortvalue_output(f"present{index}", cache)
            for step in range(1, steps + 1):
                mask = (np.arange(max(lens) + step) < integers(*lens)[:, None] + step).astype(np.int64)
                feed: dict[str, Array] = {"x0": noise(len(lens), 1, WIDTH), "mask": mask}
                for name, array in feed.items():
                    binding.bind_cpu_input(name, array)
                session.run_with_iobinding(binding)
                expected, *pasts = reference.run(None, feed | {f"past{index}": x for index, x in enumerate(pasts)})
                actual, *presents = binding.copy_outputs_to_cpu()
                assert_close([actual], [expected])
        assert_close([np.nan_to_num(present) for present in presents], pasts)
        # No step wrote the part of a cache that is not in use.
        self.assertTrue(np.isnan(presents[0][:, :, -1]).all())
        return lines

    def test_the_steps_replay_one_program_until_the_length_doubles(self) -> None:
        lines = self.decode(decoder(), [250], 300, 12)
        # Each length, 256 and 300, has two programs of two layers: one that copies its caches, and the one that runs.
        self.assertEqual(sum("= Attention(" in line for line in lines), 2 * 2 * 2)

    def test_sequences_have_their_own_lengths_and_windows(self) -> None:
        self.decode(decoder(local_window_size=5), [9, 2], 20, 4)

    def test_a_later_update_leaves_the_cache_alone(self) -> None:
        nodes = [
            make_node("TensorScatter", ["past", "first", "start"], ["present"]),
            make_node("TensorScatter", ["present", "second", "next"], ["y"]),
        ]
        past, first, second = noise(1, HEADS, 4, SIZE), noise(1, HEADS, 1, SIZE), noise(1, HEADS, 1, SIZE)
        feed = {"first": first, "second": second, "start": integers(0), "next": integers(1)}
        model = make_model(nodes, feed | {"past": past}, ["present", "y"], opset=24)
        session, cache = open_session(model), on_device(past)
        binding = session.io_binding()
        binding.bind_ortvalue_input("past", cache)
        binding.bind_ortvalue_output("present", cache)
        binding.bind_output("y")
        for name, array in feed.items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        expected = [np.concatenate([*rows, past[:, :, len(rows) :]], 2) for rows in ([first], [first, second])]
        assert_close(binding.copy_outputs_to_cpu(), expected)
