"""Embeds sentences with MiniLM, and prints how similar each is to the first.

pip install onnxruntime huggingface_hub 'tokenizers>=1' ./integrations/onnxruntime
python integrations/onnxruntime/examples/embed.py "A cat sleeps." "The kitten is napping." "Prices rose."
"""

import sys

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_lapilli as lapilli
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


def main(sentences: list[str]) -> None:
    if not sentences:
        sys.exit("usage: embed.py SENTENCE...")
    ort.register_execution_provider_library("lapilli", lapilli.get_library_path())
    devices = [each for each in ort.get_ep_devices() if each.ep_name == lapilli.get_ep_name()]
    if not devices:
        sys.exit("lapilli found no device")
    options = ort.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    session = ort.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    encodings = tokenizer.encode_batch(sentences, padding=Padding())
    ids = np.array([each.ids for each in encodings], np.int64)
    mask = np.array([each.attention_mask for each in encodings], np.int64)
    (states,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

    # A sentence's embedding is the mean of its tokens' states, scaled to unit length.
    embeddings = (states * mask[..., None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    for similarity, sentence in zip(embeddings @ embeddings[0], sentences, strict=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main(sys.argv[1:])
