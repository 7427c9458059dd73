"""Published models from the Hugging Face hub, against the CPU provider. The voices run only in a full run."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

import harness
import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_lapilli as lapilli
from harness import Array, assert_close, integers, logged, open_session, summary
from huggingface_hub import hf_hub_download


class Models(unittest.TestCase):
    def run_both(self, model: harness.Model, feeds: list[dict[str, Array]], tolerance: float) -> str:
        """Returns what the provider said that it takes."""
        with logged() as lines:
            session = open_session(model, may_fall_back=True, log=harness.INFO)
        reference = open_session(model, on_cpu=True)
        for feed in feeds:
            assert_close(session.run(None, feed), reference.run(None, feed), tolerance)
        return summary(lines)

    def test_minilm_is_one_partition_at_any_batch_size_and_length(self) -> None:
        feeds, random = [], np.random.default_rng(0)
        for lens in [(9,), (21, 4, 13), (9,), (9,)]:
            mask = (np.arange(max(lens)) < integers(*lens)[:, None]).astype(np.int64)
            words = random.integers(1000, 30000, mask.shape)
            feeds.append({"input_ids": words, "attention_mask": mask, "token_type_ids": 0 * mask})
        taken = self.run_both(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feeds, 1e-5)
        self.assertRegex(taken, r"^lapilli takes (\d+) of \1 nodes, in 1 partition\(s\)$")

    def test_both_examples_find_the_similar_sentence(self) -> None:
        folder = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")).parent
        runtime = next(Path(ort.__file__).parent.glob("capi/libonnxruntime.*"))
        commands = [
            [sys.executable, str(Path(__file__).parents[1] / "examples" / "embed.py")],
            [os.environ["LAPILLI_TEST_EXAMPLE"], lapilli.get_library_path(), str(folder)],
        ]
        sentences = ["A cat sleeps.", "The kitten is napping.", "Prices rose."]
        environment = os.environ | {"ORT_DYLIB_PATH": str(runtime)}
        outputs = [subprocess.check_output(each + sentences, env=environment, text=True) for each in commands]
        in_python, in_rust = ([float(line.split()[0]) for line in output.splitlines()] for output in outputs)
        np.testing.assert_allclose(in_python, in_rust, atol=2e-3)
        self.assertTrue(in_python[0] == 1 and in_python[1] > 0.5 > 0.2 > in_python[2], outputs)

    @unittest.skipUnless(harness.IS_FULL, "it is slow on lavapipe")
    def test_piper_speaks(self) -> None:
        path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
        phonemes = integers([1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2])
        # The first and the last scale are those of the noise.
        feed = {"input": phonemes, "input_lengths": integers(15), "scales": np.array([0, 1, 0], np.float32)}
        print(self.run_both(path, [feed], 1e-3))

    @unittest.skipUnless(harness.IS_FULL, "it is slow on lavapipe")
    def test_kokoro_speaks(self) -> None:
        model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
        feed = {"input_ids": integers([0, 50, 83, 0]), "style": np.zeros((1, 256), np.float32)}
        feed["speed"] = np.full(1, 2, np.float32)
        # The vocoder takes the phases of a spectrum, and those of its empty bins follow the rounding errors. So the
        # spectrum is compared as an output, and both providers go on from the CPU's.
        (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
        name = stft.output[0]
        model.graph.output.append(onnx.ValueInfoProto(name=name))
        (feed[name],) = open_session(model, on_cpu=True).run([name], feed)
        stft.output[0] = model.graph.output[-1].name = "spectrum"
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4))
        print(self.run_both(model, [feed], 5e-3))
