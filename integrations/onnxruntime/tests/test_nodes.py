"""ONNX's own node tests, with no fallback to the CPU. As a script, it explains the cases that match a pattern."""

import collections
import re
import sys
import unittest
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import harness
import numpy as np
import onnx
from harness import Array
from onnx.backend.test.loader import load_model_tests

Case = Any

# By default one case in this many runs, since lavapipe is slow to compile pipelines.
SAMPLING = 8
# Of the cases that the CPU provider passes.
LEAST_SHARE = 0.8 if harness.IS_FULL else 0.75


def as_array(value: Array) -> Array:
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def compare(actual: Array, expected: Array, case: Case) -> None:
    if isinstance(expected, list | tuple):
        for ours, theirs in zip(actual, expected, strict=True):
            compare(ours, as_array(theirs), case)
    elif expected is None or expected.dtype.kind in "iubOU":
        np.testing.assert_array_equal(actual, expected, strict=expected is not None and expected.dtype.kind in "iub")
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), case.rtol, case.atol)


def run(session: harness.Session, case: Case) -> tuple[list[Any], str | None]:
    """The results, and what is wrong with them."""
    ((inputs, expected),), results = case.data_sets, []
    try:
        names = [each.name for each in case.model.graph.input]
        results = session.run(None, dict(zip(names, map(as_array, inputs), strict=True)))
        compare(results, expected, case)
    except Exception as error:
        return results, " ".join(str(error).split())[:400] or "the type or the shape differs"
    return results, None


def judge(case: Case) -> tuple[str, str]:
    """A verdict and its details."""
    try:
        on_cpu, failure = run(harness.open_session(case.model, on_cpu=True), case)
    except Exception:
        return "beyond the CPU provider", ""
    try:
        with harness.logged() as lines:
            session = harness.open_session(case.model, log=harness.INFO)
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" not in str(error):
            return "wrong", str(error)
        return "beyond the CPU provider" if failure else "refused", harness.summary(lines)
    results, problem = run(session, case)
    if problem is None:
        return "passed where the CPU provider fails" if failure else "passed", ""
    if failure and not results and not on_cpu:
        # Python cannot pass such types as bfloat16.
        return "beyond the CPU provider", ""
    try:
        # The cases allow 10⁻³ of each element, which is less than an ulp or two of float16, and nothing near zero.
        expected = [as_array(each) for each in case.data_sets[0][1]]
        harness.assert_close(results, expected, 2e-3 if expected[0].dtype == np.float16 else 2e-6)
    except (AssertionError, ValueError):
        return "wrong", problem
    return "beyond the CPU provider" if failure else "within rounding", problem


def sweep(wanted: Callable[[str], object]) -> dict[str, dict[str, str]]:
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if wanted(case.name)]
    verdicts: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for case in cases:
        verdict, details = judge(case)
        verdicts[verdict][case.name] = details
    print("node tests:", ", ".join(f"{len(names)} {verdict}" for verdict, names in sorted(verdicts.items())))
    return verdicts


class Nodes(unittest.TestCase):
    def test_most_cases_pass_and_none_that_is_claimed_is_wrong(self) -> None:
        verdicts = sweep(lambda name: harness.IS_FULL or zlib.crc32(name.encode()) % SAMPLING == 0)
        self.assertEqual(verdicts["wrong"], {})
        possible = sum(len(verdicts[verdict]) for verdict in ("passed", "within rounding", "refused"))
        self.assertGreater(len(verdicts["passed"]), LEAST_SHARE * possible)


if __name__ == "__main__":
    found = sweep(re.compile(sys.argv[1]).search)
    for kind in ("refused", "within rounding", "wrong"):
        for test, text in found[kind].items():
            print(f"{kind}: {test}: {text}")
