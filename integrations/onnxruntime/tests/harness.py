"""Sessions on the installed plug-in, and models of a few nodes to run in them."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_lapilli as lapilli

# These packages are not there when the types are checked.
Array = Any
Device = Any
Session = Any
Model = Any

IS_FULL = os.environ.get("LAPILLI_TEST_ALL") == "1"
VERBOSE, INFO, FATAL = 0, 1, 4


@functools.cache
def device() -> Device:
    ort.register_execution_provider_library("lapilli", lapilli.get_library_path())
    return next(each for each in ort.get_ep_devices() if each.ep_name == lapilli.get_ep_name())


def open_session(model: Model, *, on_cpu: bool = False, may_fall_back: bool = False, log: int = FATAL) -> Session:
    """`model` is a path or a `ModelProto`. Unless it `may_fall_back`, lapilli must take every node."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = log, 1
    if not on_cpu:
        options.add_provider_for_devices([device()], {})
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "0" if may_fall_back else "1")
    source = model if isinstance(model, str) else model.SerializeToString()
    # Python's wrapper would otherwise answer a failure by trying again on the CPU.
    return ort.InferenceSession(source, options, enable_fallback=False)


@contextlib.contextmanager
def logged() -> Iterator[list[str]]:
    """Collects the lines that ONNX Runtime writes to standard error. The list is filled at the end."""
    lines: list[str] = []
    sys.stderr.flush()
    with tempfile.TemporaryFile("w+") as file:
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            lines += file.read().splitlines()


def summary(lines: Sequence[str]) -> str:
    """What the provider said that it takes."""
    return "; ".join(line[line.index("lapilli takes") :].removesuffix("\x1b[m") for line in lines if " takes " in line)


def make_model(
    nodes: Sequence[Any],
    inputs: dict[str, Array],
    outputs: Sequence[str],
    constants: dict[str, Array] | None = None,
    *,
    opset: int = 21,
    is_static: bool = False,
) -> Model:
    """The inputs have the types and the ranks of these arrays, and their lengths too if it `is_static`."""
    helper = onnx.helper
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape if is_static else [None] * array.ndim
        )
        for name, array in inputs.items()
    ]
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in (constants or {}).items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "test", declared, results, initializers)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def assert_close(actual: Sequence[Array], expected: Sequence[Array], tolerance: float = 1e-5) -> None:
    """Floats may differ by `tolerance` times the largest finite magnitude in their tensor. The rest is exact."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), f"{ours.shape} is not {theirs.shape}"
        if theirs.dtype.kind == "f":
            largest = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)
        else:
            np.testing.assert_array_equal(ours, theirs)


def noise(*shape: int) -> Array:
    """Each call gives new numbers, and each process the same series."""
    return np.asarray(_generator.uniform(-1, 1, shape)).astype(np.float32)


def integers(*values: object) -> Array:
    return np.array(values, np.int64)


_generator = np.random.default_rng(0)
