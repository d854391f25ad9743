"""The peers' side of recurrent.cc, with the same words after the peer's name."""

import importlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from peers import Call, serve


@dataclass
class Task:
    mode: str
    units: int
    layers: int
    learning_rate: float
    parameters: np.ndarray
    data: np.ndarray
    targets: np.ndarray


def mxnet_calls(mx: Any, task: Task, threads: int) -> tuple[Call, Call]:
    """The operator alone, as Gluon's layer would join its parameters again for each call."""
    zeros = mx.nd.zeros((task.layers, task.data.shape[1], task.units))
    arrays = {"data": mx.nd.array(task.data), "parameters": mx.nd.array(task.parameters)}
    arrays |= {"state": zeros} | ({"state_cell": zeros} if task.mode == "lstm" else {})
    operands = {name: mx.sym.var(name) for name in arrays}
    outputs = mx.sym.RNN(**operands, mode=task.mode, state_size=task.units, num_layers=task.layers)
    predictor = outputs.bind(mx.cpu(), arrays, grad_req="null")

    loss = mx.sym.make_loss(mx.sym.mean(mx.sym.square(outputs - mx.sym.var("targets"))) / 2)
    parameters, gradient = arrays["parameters"], mx.nd.zeros(task.parameters.shape)
    arrays["targets"] = mx.nd.array(task.targets)
    learner = loss.bind(mx.cpu(), arrays, {"parameters": gradient})

    def predict() -> Any:
        return predictor.forward()[0].asnumpy()

    def step() -> Any:
        (value,) = learner.forward(is_train=True)
        learner.backward()
        mx.nd.sgd_update(parameters, gradient, task.learning_rate, out=parameters)
        mx.nd.waitall()
        return value.asscalar()

    return predict, step


def torch_calls(torch: Any, task: Task, threads: int) -> tuple[Call, Call]:
    torch.set_num_threads(threads)
    net = getattr(torch.nn, task.mode.upper())(task.data.shape[2], task.units, task.layers)
    # The packed vector has every matrix before any bias.
    ordered = sorted(net.parameters(), key=lambda parameter: -parameter.ndim)
    parts = torch.from_numpy(task.parameters).split([parameter.numel() for parameter in ordered])
    for parameter, part in zip(ordered, parts, strict=True):
        parameter.data.copy_(part.view_as(parameter))
    data, targets = torch.from_numpy(task.data), torch.from_numpy(task.targets)
    optimizer = torch.optim.SGD(ordered, task.learning_rate)

    def predict() -> Any:
        with torch.inference_mode():
            return net(data)[0]

    def step() -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(net(data)[0], targets) / 2
        loss.backward()
        optimizer.step()
        return loss.item()

    return predict, step


CALLS = {"mxnet": mxnet_calls, "torch": torch_calls}


def start(peer: str, words: list[str]) -> tuple[Call, dict]:
    mode, units, layers, rate, checked_steps, folder, output, threads = words
    arrays = (np.load(Path(folder) / f"{name}.npy") for name in ("parameters", "data", "targets"))
    task = Task(mode, int(units), int(layers), float(rate), *arrays)
    predict, step = CALLS[peer](importlib.import_module(peer), task, int(threads))
    losses = [float(step()) for _ in range(int(checked_steps))]
    np.save(output, np.asarray(predict()))
    return step if losses else predict, {"losses": losses}


if __name__ == "__main__":
    serve(sys.argv[1], lambda: start(sys.argv[1], sys.argv[2:]))
