"""Whole sessions: partitions, changing shapes, threads, tensors on the device, bad input and failures."""

import os
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import numpy as np
import onnxruntime as ort
from harness import Array, assert_close, integers, logged, make_model, noise, open_session, summary
from onnx import TensorProto
from onnx.helper import make_node

WORDS, WIDTH = 50, 32


def encoder() -> harness.Model:
    """Embeds `[batch, length]` tokens, and attends with heads whose shape is computed as in an export."""
    nodes = [
        make_node("Gather", ["table", "tokens"], ["x"]),
        make_node("Shape", ["x"], ["sizes"], end=2),
        make_node("Concat", ["sizes", "heads"], ["shape"], axis=0),
        make_node("MatMul", ["x", "weight"], ["projected"]),
        make_node("Reshape", ["projected", "shape"], ["split"]),
        make_node("Transpose", ["split"], ["query"], perm=[0, 2, 1, 3]),
        make_node("Transpose", ["split"], ["keys"], perm=[0, 2, 3, 1]),
        make_node("MatMul", ["query", "keys"], ["scores"]),
        make_node("Softmax", ["scores"], ["weights"]),
        make_node("MatMul", ["weights", "query"], ["y"]),
    ]
    constants = {"table": noise(WORDS, WIDTH), "weight": noise(WIDTH, WIDTH) / 4, "heads": integers(2, -1)}
    return make_model(nodes, {"tokens": integers([0])}, ["y"], constants)


def tokens(seed: int) -> dict[str, Array]:
    random = np.random.default_rng(seed)
    return {"tokens": random.integers(0, WORDS, (random.integers(1, 9), random.integers(1, 65)))}


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def on_device(array: Array) -> Array:
    memory = harness.device().memory_info(ort.OrtDeviceMemoryType.DEFAULT)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype.type, memory_info=memory)
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(array)], [value])
    return value


def in_new_process(program: str, **variables: str) -> str:
    """What the program prints. It must end normally."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables
    command = [sys.executable, "-c", f"from test_sessions import *\n{program}"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


class Partitions(unittest.TestCase):
    def check(self, model: harness.Model, feeds: list[dict[str, Array]], *expected: str) -> None:
        with logged() as lines:
            session = open_session(model, may_fall_back=True, log=harness.INFO)
        for words in expected:
            self.assertIn(words, summary(lines))
        for feed in feeds:
            assert_close(session.run(None, feed), open_session(model, on_cpu=True).run(None, feed))

    def test_arithmetic_on_shapes_stays_in_one_partition(self) -> None:
        self.check(encoder(), [tokens(0), tokens(1)], "takes 10 of 10 nodes, in 1 partition")

    def test_a_shape_that_depends_on_data_starts_a_partition(self) -> None:
        nodes = [
            make_node("Relu", ["x"], ["counts"]),
            make_node("ReduceSum", ["counts"], ["total"]),
            make_node("Cast", ["total"], ["shape"], to=TensorProto.INT64),
            make_node("Expand", ["total", "shape"], ["y"]),
        ]
        feeds = [{"x": np.array(values, np.float32)} for values in ([1, 2], [70, 9], [-1, 0], [1, 2])]
        self.check(make_model(nodes, feeds[0], ["y"]), feeds, "takes 4 of 4 nodes, in 2 partition")

    def test_the_log_says_what_stayed_on_the_cpu_and_why(self) -> None:
        nodes = [
            make_node("Relu", ["x"], ["a"]),
            make_node("Det", ["a"], ["b"]),
            make_node("Cast", ["b"], ["c"], to=TensorProto.DOUBLE),
            make_node("Sqrt", ["c"], ["d"]),
            make_node("Cast", ["d"], ["e"], to=TensorProto.FLOAT),
            make_node("Mul", ["a", "e"], ["f"]),
            make_node("MaxPool", ["f"], ["y", "indices"], kernel_shape=[2]),
        ]
        feed = {"x": noise(1, 3, 3) + 3 * np.eye(3, dtype=np.float32)}
        reasons = ["1 Det (the operator is not implemented)", "2 Cast (no kernel takes double)", "1 MaxPool ("]
        self.check(make_model(nodes, feed, ["y", "indices"]), [feed], "takes 2 of 7 nodes, in 2 partition", *reasons)

    def test_what_no_shape_could_run_is_not_claimed(self) -> None:
        feed, parts = {"x": noise(1, 1, 130, 130)}, [f"part{index}" for index in range(130)]
        split = make_node("Split", ["x", "lens"], parts, axis=3)
        self.check(make_model([split], feed, parts, {"lens": np.ones(130, np.int64)}), [feed], "1 Split (")
        pool = make_node("MaxPool", ["x"], ["y"], kernel_shape=[129, 129])
        self.check(make_model([pool], feed, ["y"]), [feed], "1 MaxPool (the window is too large")

    def test_an_override_reaches_every_reader_of_an_initializer(self) -> None:
        nodes = [make_node("Add", ["x", "weight"], ["a"]), make_node("Mul", ["a", "own"], ["y"])]
        nodes.append(make_node("Det", ["weight"], ["on_cpu"]))
        feed = {"x": noise(3, 3), "weight": 2 * np.eye(3, dtype=np.float32), "own": noise(3, 3)}
        defaults = {"weight": np.eye(3, dtype=np.float32), "own": np.ones((3, 3), np.float32)}
        model = make_model(nodes, feed, ["y", "on_cpu"], defaults)
        self.check(model, [feed, {"x": feed["x"]}], "takes 1 of 3 nodes", "1 Add (it shares an overridable initializer")

    def test_the_branches_of_a_condition_read_the_outer_graph(self) -> None:
        def branch(operator: str) -> harness.Model:
            return make_model([make_node(operator, ["a", "weight"], [operator])], {}, [operator]).graph

        nodes = [
            make_node("Relu", ["x"], ["a"]),
            make_node("If", ["flag"], ["b"], then_branch=branch("Add"), else_branch=branch("Mul")),
            make_node("Sub", ["b", "a"], ["y"]),
        ]
        feeds = [{"x": noise(3, 70), "flag": np.array(flag)} for flag in (True, False)]
        self.check(make_model(nodes, feeds[0], ["y"], {"weight": noise(70)}), feeds, "1 If (")


class Runs(unittest.TestCase):
    def test_a_shape_is_compiled_once_and_attention_is_fused(self) -> None:
        with logged() as lines:
            session = open_session(encoder(), log=harness.VERBOSE)
            for seed in [0, 1, 0, 1, 0]:
                session.run(None, tokens(seed))
        self.assertEqual(sum("lapilli compiled" in line for line in lines), 2)
        self.assertEqual(sum("= Attention(" in line for line in lines), 2)

    def test_threads_share_a_session_while_others_open_theirs(self) -> None:
        model = encoder()
        shared, reference = open_session(model), open_session(model, on_cpu=True)

        def run(index: int) -> None:
            feed = tokens(index % 3)
            feed["tokens"] = (feed["tokens"] + index) % WORDS
            session = shared if index % 10 else open_session(model)
            assert_close(session.run(None, feed), reference.run(None, feed))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(run, range(200)))

    @unittest.skipUnless(sys.platform == "linux", "it reads /proc")
    def test_a_thousand_random_shapes_keep_memory_and_pipelines_flat(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            in_new_process("run_random_shapes()", LAPILLI_CACHE="1", LAPILLI_CACHE_DIR=folder)

    def test_a_bound_state_stays_on_the_device_and_may_be_its_own_result(self) -> None:
        state, weight = noise(4, WIDTH), noise(WIDTH, WIDTH) / 3
        nodes = [make_node("MatMul", ["x", "weight"], ["h"]), make_node("Tanh", ["h"], ["y"])]
        session = open_session(make_model(nodes, {"x": state}, ["y"], {"weight": weight}))
        first, second, binding = on_device(state), on_device(0 * state), session.io_binding()
        for source, target in [(first, second), (second, first)] * 3 + [(first, first)] * 3:
            binding.bind_ortvalue_input("x", source)
            binding.bind_ortvalue_output("y", target)
            session.run_with_iobinding(binding)
            state = np.tanh(state @ weight)
        self.assertNotEqual(binding.get_outputs()[0].device_name(), "cpu")
        assert_close(binding.copy_outputs_to_cpu(), [state])


class Failures(unittest.TestCase):
    def test_shapes_that_do_not_fit_name_their_node_and_spoil_nothing(self) -> None:
        good = {"a": noise(2, 3), "b": noise(3, 4), "shape": integers(4, 2)}
        nodes = [make_node("MatMul", ["a", "b"], ["c"], "first"), make_node("Reshape", ["c", "shape"], ["y"], "second")]
        session = open_session(make_model(nodes, good, ["y"]))
        with self.assertRaisesRegex(Exception, "MatMul `first`: the inner sizes"):
            session.run(None, good | {"b": noise(5, 4)})
        for shape in [(3, 3), (-1, -1), (-2, 4), (2**62, 2**62), (0, 0, 0), (1,) * 8 + (8,)]:
            with self.assertRaisesRegex(Exception, "Reshape `second`"):
                session.run(None, good | {"shape": integers(*shape)})
        assert_close(session.run(None, good), [(good["a"] @ good["b"]).reshape(4, 2)])

    def test_an_index_out_of_range_gives_nan(self) -> None:
        table = noise(WORDS, 4)
        for operator, indices in [
            ("Gather", integers(-1, WORDS, 2**40)),
            ("GatherND", integers([-1, 0], [0, 4], [1, -5])),
        ]:
            model = make_model([make_node(operator, ["table", "i"], ["y"])], {"i": indices}, ["y"], {"table": table})
            (rows,) = open_session(model).run(None, {"i": indices})
            self.assertEqual(rows.flat[0], table[-1, 0])
            self.assertTrue(np.isnan(rows[1:]).all())

    def test_an_unknown_option_is_an_error(self) -> None:
        options = ort.SessionOptions()
        options.add_provider_for_devices([harness.device()], {"speed": "high"})
        with self.assertRaisesRegex(Exception, "no option `speed`"):
            ort.InferenceSession(encoder().SerializeToString(), options, enable_fallback=False)

    def test_running_out_of_memory_is_a_status_and_the_session_goes_on(self) -> None:
        self.assertRegex(
            in_new_process("exhaust()", LAPILLI_FAULT="out_of_device_memory@4"), "lapilli: out of .* memory"
        )

    def test_losing_the_device_is_a_status(self) -> None:
        self.assertIn("the device was lost", in_new_process("run_until_failure()", LAPILLI_FAULT="device_lost@9"))

    def test_with_no_driver_it_lists_no_device_and_says_why(self) -> None:
        program = "ort.register_execution_provider_library('x', harness.lapilli.get_library_path())\n"
        program += "assert all(each.ep_name != harness.lapilli.get_ep_name() for each in ort.get_ep_devices())"
        output = in_new_process(program, VK_DRIVER_FILES="none.json", VK_ICD_FILENAMES="none.json")
        self.assertIn("lapilli has no device", output)

    def test_it_can_be_unregistered_and_registered_again(self) -> None:
        once = "open_session(encoder()).run(None, tokens(0)); harness.device.cache_clear()\n"
        in_new_process(2 * f"{once}ort.unregister_execution_provider_library('lapilli')\n")


def run_random_shapes() -> None:
    def count_pipelines() -> int:
        # Each pipeline is a file, and closing a session waits until they are written.
        open_session(model)
        return sum(path.is_file() for path in Path(os.environ["LAPILLI_CACHE_DIR"]).rglob("*"))

    model = encoder()
    session, reference = open_session(model), open_session(model, on_cpu=True)
    # No shape comes twice. The first runs compile the pipelines and fill the cache of programs.
    random = np.random.default_rng(0)
    shapes = random.permutation([(batch, length) for batch in range(1, 65) for length in range(1, 65)])
    feeds = [{"tokens": random.integers(0, WORDS, shape)} for shape in shapes]
    for feed in feeds[:-1000]:
        session.run(None, feed)
    pipelines, memory = count_pipelines(), resident_bytes()
    for feed in feeds[-1000:]:
        results = session.run(None, feed)
    assert resident_bytes() - memory < 8 << 20, resident_bytes() - memory
    assert 0 < pipelines <= count_pipelines() <= min(pipelines + 2, 48), (pipelines, count_pipelines())
    assert_close(results, reference.run(None, feed))


def exhaust() -> None:
    feed = {"x": noise(1), "shape": integers(100)}
    session = open_session(make_model([make_node("Expand", ["x", "shape"], ["y"])], feed, ["y"]))
    for power in range(10, 31):
        try:
            session.run(None, feed | {"shape": integers(2**power)})
        except Exception as error:
            print(error)
            break
    assert_close(session.run(None, feed), [feed["x"].repeat(100)])


def run_until_failure() -> None:
    session = open_session(encoder())
    try:
        for _ in range(100):
            session.run(None, tokens(0))
    except Exception as error:
        print(error)
