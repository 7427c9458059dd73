#!/usr/bin/env python3
"""Time four networks in f16, with random weights, on a plug-in provider of ONNX Runtime or on PyTorch.

Usage: onnx_bench.py FOLDER export [MODEL...]     writes each network, its inputs and its results in f32 into FOLDER
       onnx_bench.py FOLDER torch [MODEL...]      times PyTorch in a CUDA graph
       onnx_bench.py FOLDER LIBRARY [MODEL...]    times the provider in that library

Prints `case value unit` lines: the median time of a run from host arrays to host arrays, the same with its tensors on
the device (`_bound`), and the time from creating the session to the first result (`_first`). Every output is checked.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

# These packages are not there when the types are checked.
Array = Any
Device = Any
Graph = Any
Module = Any
Session = Any

MODELS = ["resnet50", "convnext_tiny", "vit_b16", "bert_base"]
BATCHES = [1, 32]
# The largest error allowed, as a share of the norm of the results in f32.
TOLERANCE = 0.02
# Runs that are queued before a wait, where the tensors stay on the device.
QUEUED_RUNS = 10


def network(name: str) -> Module:
    """The model in f32, and the same whenever it is made. Only this and its callers need PyTorch."""
    import torch

    torch.manual_seed(0)
    if name == "bert_base":
        import transformers

        bert = transformers.BertModel(transformers.BertConfig(attn_implementation="eager"), add_pooling_layer=False)
        bert.register_forward_hook(lambda _module, _inputs, output: output.last_hidden_state[:, 0])
        return torch.nn.Sequential(bert).eval()
    import torchvision

    model = torchvision.models.get_model(name.replace("b16", "b_16"))
    if name == "vit_b16":
        torch.nn.init.normal_(model.heads.head.weight, std=0.02)  # It starts as zeros, which would hide any error.
    return model.eval()


def export(name: str, folder: Path) -> None:
    import torch

    model, rng = network(name), np.random.default_rng(0)
    shape = (max(BATCHES), 3, 224, 224)
    x = rng.integers(1000, 30000, (shape[0], 128)) if name == "bert_base" else rng.normal(size=shape).astype("f2")
    host = "cuda" if torch.cuda.is_available() else "cpu"
    example = torch.from_numpy(x).to(host)
    with torch.no_grad():
        expected = model.to(host)(example.float() if example.is_floating_point() else example)
    np.savez(folder / f"{name}.npz", x=x, expected=expected.cpu().numpy())
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(model.half(), (example[:2],), folder / f"{name}.onnx", **names, dynamo=False)


def check(case: str, actual: Array, expected: Array) -> None:
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not error < TOLERANCE:
        sys.exit(f"{case}: wrong result, off by {error:.3f} of the norm")


def report(case: str, work: Callable[..., object], *arguments: object, runs: int = 1) -> None:
    """Times for half a second. The median is past the GPU's ramp to its full clock."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.5:
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    print(f"{case} {1e3 * statistics.median(times) / runs:.3f} ms", flush=True)


def fused_bert(bert: Module) -> Module:
    """BERT with fused attention and no mask. transformers' own forward pass takes twice as long in a graph."""
    import torch

    def forward(tokens: Array) -> Array:
        x = bert.embeddings(tokens)
        for layer in bert.encoder.layer:
            own = layer.attention.self
            heads = [part(x).unflatten(-1, (own.num_attention_heads, -1)) for part in (own.query, own.key, own.value)]
            mixed = torch.nn.functional.scaled_dot_product_attention(*(part.transpose(1, 2) for part in heads))
            x = layer.attention.output(mixed.transpose(1, 2).flatten(2), x)
            x = layer.output(layer.intermediate(x), x)
        return x[:, 0]

    return forward


def time_torch(name: str, folder: Path) -> None:
    import torch

    def replay(graph: Graph) -> None:
        for _ in range(QUEUED_RUNS):
            graph.replay()
        torch.cuda.synchronize()

    torch.backends.cudnn.benchmark = True
    model, data = network(name).half().cuda().to(memory_format=torch.channels_last), np.load(folder / f"{name}.npz")
    if name == "bert_base":
        model = fused_bert(model[0])
    for batch in BATCHES:
        x, case = torch.from_numpy(data["x"][:batch]).cuda(), f"onnx_{name}_f16_b{batch}_bound"
        x, graph = x.contiguous(memory_format=torch.channels_last) if x.dim() == 4 else x, torch.cuda.CUDAGraph()
        with torch.no_grad():
            model(x)
            with torch.cuda.graph(graph):
                y = model(x)
        replay(graph)
        check(case, y.float().cpu().numpy(), data["expected"][:batch])
        report(case, replay, graph, runs=QUEUED_RUNS)


def time_bound(case: str, session: Session, device: Device, x: Array, expected: Array) -> None:
    def run() -> Array:
        for _ in range(QUEUED_RUNS):
            session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]

    memory, binding = device.memory_info(ort.OrtDeviceMemoryType.DEFAULT), session.io_binding()
    bound_x = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, x.dtype.type, memory_info=memory)
    bound_y = ort.OrtValue.ortvalue_from_shape_and_type(expected.shape, np.float16, memory_info=memory)
    ort.copy_tensors([ort.OrtValue.ortvalue_from_numpy(x)], [bound_x])
    binding.bind_ortvalue_input("x", bound_x)
    binding.bind_ortvalue_output("y", bound_y)
    check(case, run(), expected)
    report(case, run, runs=QUEUED_RUNS)


def time_provider(name: str, folder: Path, device: Device) -> None:
    options, data = ort.SessionOptions(), dict(np.load(folder / f"{name}.npz"))
    options.add_provider_for_devices([device], {})
    start = time.perf_counter()
    session = ort.InferenceSession(folder / f"{name}.onnx", options)
    session.run(None, {"x": data["x"][:1]})
    print(f"onnx_{name}_f16_b1_first {1e3 * (time.perf_counter() - start):.0f} ms")
    for batch in BATCHES:
        case, x, expected = f"onnx_{name}_f16_b{batch}", data["x"][:batch], data["expected"][:batch]
        check(case, session.run(None, {"x": x})[0], expected)
        report(case, session.run, None, {"x": x})
        if device.ep_name == "LapilliExecutionProvider":
            time_bound(f"{case}_bound", session, device, x, expected)


def device_of(library: str) -> Device:
    before = {device.ep_name for device in ort.get_ep_devices()}
    ort.register_execution_provider_library("measured", library)
    devices = [device for device in ort.get_ep_devices() if device.ep_name not in before]
    return devices[0] if devices else sys.exit("the provider offers no device")


def main(folder: Path, what: str, names: list[str]) -> None:
    folder.mkdir(exist_ok=True)
    work, device = {"export": export, "torch": time_torch}.get(what), None
    for name in names or MODELS:
        if work:
            work(name, folder)
        else:
            time_provider(name, folder, device := device or device_of(what))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
