"""A peer's side of the protocol that turns.py describes. It runs in that peer's environment.

peers.py inference PEER FOLDER OUTPUT.npz THREADS
peers.py callers onnxruntime FOLDER OUTPUT.npz POOL SPINS CALLERS CALLS
peers.py training PEER FOLDER LEARNING_RATE STEPS THREADS
"""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from model_graph import read_graph

Call = Callable[[], Any]
Inputs = dict[str, np.ndarray]


def onnxruntime_session(ort: Any, file: Path, threads: int, spins: bool = True) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    return ort.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])


def onnxruntime_call(session: Any, inputs: Inputs) -> Call:
    names = [output.name for output in session.get_outputs()]
    return lambda: session.run(names, inputs)


def onnxruntime_inference(ort: Any, folder: Path, inputs: Inputs, threads: int) -> Call:
    return onnxruntime_call(onnxruntime_session(ort, folder / "model.onnx", threads), inputs)


def openvino_compiled(ov: Any, file: Path, inputs: Inputs, threads: int, settings: dict) -> Any:
    """For latency, and for the shapes of these inputs alone."""
    core = ov.Core()
    model = core.read_model(file)
    model.reshape({name: array.shape for name, array in inputs.items()})
    latency = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1}
    return core.compile_model(model, "CPU", latency | settings)


def openvino_call(ov: Any, compiled: Any, inputs: Inputs) -> Call:
    request = compiled.create_infer_request()
    for name, array in inputs.items():
        request.set_tensor(name, ov.Tensor(array))
    return lambda: request.infer(share_outputs=True).values()


def openvino_inference(ov: Any, folder: Path, inputs: Inputs, threads: int) -> Call:
    settings = {"INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino_compiled(ov, folder / "model.onnx", inputs, threads, settings)
    return openvino_call(ov, compiled, inputs)


def mxnet_symbol(mx: Any, folder: Path) -> Any:
    """With sums and ReLUs as Gluon's zoo spells them, since oneDNN runs and fuses only those."""
    graph = json.loads((folder / "model-symbol.json").read_text())
    shapes = json.loads((folder / "shapes.json").read_text())
    for node in graph["nodes"]:
        operands = {tuple(shapes[graph["nodes"][entry[0]]["name"]]) for entry in node["inputs"]}
        if node["op"] == "broadcast_add" and len(operands) == 1:
            node["op"] = "elemwise_add"
        elif node["op"] == "relu":
            node |= {"op": "Activation", "attrs": {"act_type": "relu"}}
    return mx.sym.load_json(json.dumps(graph))


def mxnet_inference(mx: Any, folder: Path, inputs: Inputs, threads: int) -> Call:
    if not mx.runtime.Features().is_enabled("MKLDNN"):
        raise RuntimeError("this MXNet was built without MKLDNN")
    data = inputs["data"]
    weights, states = mx.model.load_params(str(folder / "model"), 0)
    symbol = mxnet_symbol(mx, folder).get_backend_symbol("MKLDNN")
    executor = symbol.simple_bind(mx.cpu(), "null", data=data.shape)
    executor.copy_params_from(weights | {"data": mx.nd.array(data)}, states, True)
    return lambda: [output.asnumpy() for output in executor.forward()]


def torch_input(torch: Any, data: np.ndarray) -> Any:
    x = torch.from_numpy(data).clone()
    return x.to(memory_format=torch.channels_last) if x.ndim == 4 else x


def torch_inference(torch: Any, folder: Path, inputs: Inputs, threads: int) -> Call:
    from to_torch import Model

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    x = torch_input(torch, inputs["data"])
    module = Model(read_graph(folder), training=False).as_module()
    frozen = torch.jit.freeze(torch.jit.trace(module, x, check_trace=False))
    optimized = torch.jit.optimize_for_inference(frozen)
    return lambda: optimized(x)


def ncnn_inference(ncnn: Any, folder: Path, inputs: Inputs, threads: int) -> Call:
    net = ncnn.Net()
    net.opt.num_threads = threads
    for shortcut in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{shortcut}", False)
    prefix = folder / "model.ncnn"
    if net.load_param(f"{prefix}.param") != 0 or net.load_model(f"{prefix}.bin") != 0:
        raise RuntimeError("ncnn cannot load what pnnx wrote")
    x = ncnn.Mat(inputs["data"][0]).clone()
    names = [f"out{index}" for index in range(len(net.output_names()))]

    def call() -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input("in0", x)
            return [np.array(extractor.extract(name)[1]) for name in names]

    return call


def mxnet_training(mx: Any, folder: Path, rate: float, threads: int) -> Call:
    data = mx.nd.array(np.load(folder / "inputs.npz")["data"])
    labels = mx.nd.array(np.load(folder / "labels.npy"))
    net = mx.gluon.SymbolBlock(mxnet_symbol(mx, folder), mx.sym.var("data"))
    net.collect_params().load(str(folder / "model-0000.params"))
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
    data = torch_input(torch, np.load(folder / "inputs.npz")["data"])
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
    inputs = dict(np.load(Path(folder) / "inputs.npz"))
    Path("/proc/self/clear_refs").write_text("5")  # Starts the peak again from the present use.
    resident = status_megabytes("VmRSS:")
    start = time.perf_counter()
    call = INFERENCE[peer](module, Path(folder), inputs, int(threads))
    outputs = call()
    facts = {
        "first_ms": (time.perf_counter() - start) * 1000,
        "peak_mb": status_megabytes("VmHWM:") - resident,
        "kept_mb": status_megabytes("VmRSS:") - resident,
    }
    np.savez(output, *map(np.asarray, outputs))
    return call, facts


def start_callers(peer: str, folder: str, output: str, *numbers: str) -> tuple[Call, dict]:
    """A session releases Python's lock while it runs."""
    pool, spins, callers, calls = map(int, numbers)
    file, inputs = Path(folder) / "model.onnx", dict(np.load(Path(folder) / "inputs.npz"))
    session = onnxruntime_session(importlib.import_module(peer), file, pool, bool(spins))
    call, threads = onnxruntime_call(session, inputs), ThreadPoolExecutor(callers)
    np.savez(output, *call())

    def call_while_any(left: Iterator[int]) -> None:
        for _ in left:
            call()

    return lambda: list(threads.map(call_while_any, [iter(range(calls))] * callers)), {}


def start_training(
    peer: str, folder: str, rate: str, steps: str, threads: str
) -> tuple[Call, dict]:
    step = TRAINING[peer](importlib.import_module(peer), Path(folder), float(rate), int(threads))
    return step, {"losses": [float(np.mean(step())) for _ in range(int(steps))]}


STARTS: dict[str, Callable[..., tuple[Call, dict]]] = {
    "inference": start_inference,
    "callers": start_callers,
    "training": start_training,
}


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
    serve(peer, lambda: STARTS[part](peer, *words))


if __name__ == "__main__":
    main()
