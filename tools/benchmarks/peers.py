"""A peer's side of the protocol that turns.py describes. It runs in that peer's environment.

peers.py inference PEER FOLDER OUTPUT.npz THREADS
peers.py training PEER FOLDER LEARNING_RATE STEPS THREADS
"""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from model_graph import read_graph

Call = Callable[[], Any]


def onnxruntime_session(ort: Any, file: Path, threads: int) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    return ort.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])


def onnxruntime_inference(ort: Any, folder: Path, data: np.ndarray, threads: int) -> Call:
    session = onnxruntime_session(ort, folder / "model.onnx", threads)
    names, feed = [output.name for output in session.get_outputs()], {"data": data}
    return lambda: session.run(names, feed)


def openvino_latency_mode(threads: int) -> dict[str, Any]:
    return {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1}


def openvino_inference(ov: Any, folder: Path, data: np.ndarray, threads: int) -> Call:
    settings = openvino_latency_mode(threads) | {"INFERENCE_PRECISION_HINT": "f32"}
    model = ov.Core().compile_model(str(folder / "model.onnx"), "CPU", settings)
    request = model.create_infer_request()
    request.set_input_tensor(ov.Tensor(data))
    return lambda: request.infer(share_outputs=True).values()


def mxnet_inference(mx: Any, folder: Path, data: np.ndarray, threads: int) -> Call:
    if not mx.runtime.Features().is_enabled("MKLDNN"):
        raise RuntimeError("this MXNet was built without MKLDNN")
    symbol, weights, states = mx.model.load_checkpoint(str(folder / "model"), 0)
    executor = symbol.get_backend_symbol("MKLDNN").simple_bind(mx.cpu(), "null", data=data.shape)
    executor.copy_params_from(weights | {"data": mx.nd.array(data)}, states, True)
    return lambda: [output.asnumpy() for output in executor.forward()]


def torch_input(torch: Any, data: np.ndarray) -> Any:
    x = torch.from_numpy(data).clone()
    return x.to(memory_format=torch.channels_last) if x.ndim == 4 else x


def torch_inference(torch: Any, folder: Path, data: np.ndarray, threads: int) -> Call:
    from to_torch import Model

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    x = torch_input(torch, data)
    module = Model(read_graph(folder), training=False).as_module()
    frozen = torch.jit.freeze(torch.jit.trace(module, x, check_trace=False))
    optimized = torch.jit.optimize_for_inference(frozen)
    return lambda: optimized(x)


def ncnn_inference(ncnn: Any, folder: Path, data: np.ndarray, threads: int) -> Call:
    net = ncnn.Net()
    net.opt.num_threads = threads
    for shortcut in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{shortcut}", False)
    prefix = folder / "model.ncnn"
    if net.load_param(f"{prefix}.param") != 0 or net.load_model(f"{prefix}.bin") != 0:
        raise RuntimeError("ncnn cannot load what pnnx wrote")
    x = ncnn.Mat(data[0]).clone()
    names = [f"out{index}" for index in range(len(net.output_names()))]

    def call() -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("in0", x)
            return [np.array(extractor.extract(name)[1]) for name in names]

    return call


def mxnet_training(mx: Any, folder: Path, rate: float, threads: int) -> Call:
    data, labels = (mx.nd.array(np.load(folder / f"{name}.npy")) for name in ("data", "labels"))
    files = str(folder / "model-symbol.json"), ["data"], str(folder / "model-0000.params")
    net = mx.gluon.SymbolBlock.imports(*files)
    cross_entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    for block in (net, cross_entropy):
        block.hybridize(static_alloc=True, static_shape=True)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": rate})

    def step() -> Any:
        with mx.autograd.record():
            losses = cross_entropy(net(data), labels)
        losses.backward()
        trainer.step(data.shape[0])
        mx.nd.waitall()
        return losses.asnumpy()

    return step


def torch_training(torch: Any, folder: Path, rate: float, threads: int) -> Call:
    from to_torch import Model

    torch.set_num_threads(threads)
    data = torch_input(torch, np.load(folder / "data.npy"))
    labels = torch.from_numpy(np.load(folder / "labels.npy")).long()
    net = Model(read_graph(folder), training=True)
    optimizer = torch.optim.SGD([w for w in net.weights.values() if w.requires_grad], rate)

    def step() -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(data)[0], labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


INFERENCE = {
    "onnxruntime": onnxruntime_inference,
    "openvino": openvino_inference,
    "mxnet": mxnet_inference,
    "torch": torch_inference,
    "ncnn": ncnn_inference,
}
TRAINING = {"mxnet": mxnet_training, "torch": torch_training}


def status_megabytes(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(field)[1].split()[0]) * 1024 / 1e6


def start_inference(peer: str, folder: str, output: str, threads: str) -> tuple[Call, dict]:
    module = importlib.import_module(peer)
    data = np.load(Path(folder) / "data.npy")
    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak again from the present use.
    resident = status_megabytes("VmRSS:")
    start = time.perf_counter()
    call = INFERENCE[peer](module, Path(folder), data, int(threads))
    outputs = call()
    facts = {
        "first_ms": (time.perf_counter() - start) * 1000,
        "peak_mb": status_megabytes("VmHWM:") - resident,
        "kept_mb": status_megabytes("VmRSS:") - resident,
    }
    np.savez(output, *map(np.asarray, outputs))
    return call, facts


def start_training(
    peer: str, folder: str, rate: str, steps: str, threads: str
) -> tuple[Call, dict]:
    step = TRAINING[peer](importlib.import_module(peer), Path(folder), float(rate), int(threads))
    return step, {"losses": [float(np.mean(step())) for _ in range(int(steps))]}


def median_ms(call: Call, seconds: float) -> float:
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples) * 1000


def serve(peer: str, start: Callable[[], tuple[Call | None, dict]]) -> None:
    """`start` gives the call to time in turns, if there is one, and the first answer."""
    # What a library prints must not mix with the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    call, facts = start()
    print(json.dumps(facts | {"version": sys.modules[peer].__version__}), file=answers)
    if call:
        for line in sys.stdin:
            print(json.dumps({"median_ms": median_ms(call, float(line))}), file=answers)


def main() -> None:
    part, peer, *words = sys.argv[1:]
    start = start_inference if part == "inference" else start_training
    serve(peer, lambda: start(peer, *words))


if __name__ == "__main__":
    main()
