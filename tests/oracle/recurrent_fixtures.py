"""Gluon's recurrent layers and cells: their parameters, outputs and gradients."""

from pathlib import Path
from typing import Any

import mxnet as mx
from mxnet.gluon import rnn


def stack() -> Any:
    cells = rnn.SequentialRNNCell()
    cells.add(rnn.BidirectionalCell(rnn.LSTMCell(2), rnn.GRUCell(1)))
    cells.add(rnn.DropoutCell(0.0))
    cells.add(rnn.ResidualCell(rnn.RNNCell(3)))
    return cells


def write_recurrent(folder: Path) -> None:
    mx.random.seed(1)
    net = mx.gluon.Block()
    net.relu = rnn.RNN(3, 2)
    net.tanh = rnn.RNN(2, activation="tanh", layout="NTC", bidirectional=True)
    net.lstm = rnn.LSTM(2, 2, bidirectional=True)
    net.gru = rnn.GRU(3, layout="NTC")
    net.projected = rnn.LSTM(3, 2, projection_size=2)
    net.cells = stack()
    for parameter in net.collect_params().values():
        parameter.initialize(init=mx.init.Normal(0.6))  # The biases too.

    x = mx.nd.random.normal(shape=(4, 3, 2))
    x.attach_grad()
    results = {"x": x, "projected.0": net.projected(x)}  # MXNet cannot train that one on a CPU.
    calls = {
        "relu": lambda: (net.relu(x), []),
        "tanh": lambda: (net.tanh(x), []),
        "lstm": lambda: net.lstm(x, net.lstm.begin_state(3, mx.nd.ones)),
        "gru": lambda: net.gru(x, net.gru.begin_state(4, mx.nd.ones)),
        "cells": lambda: net.cells.unroll(
            4, x, layout="TNC", merge_outputs=True, valid_length=mx.nd.array([4, 1, 2])
        ),
    }
    for name, call in calls.items():
        with mx.autograd.record():
            y, states = call()
            loss = sum(output.square().sum() for output in (y, *states))
        loss.backward()
        results |= {f"{name}.{i}": output for i, output in enumerate((y, *states))}
        results[f"{name}.x"] = x.grad.copy()
        for path, parameter in getattr(net, name)._collect_params_with_prefix(name).items():
            results[path] = parameter.grad()
    net.save_parameters(str(folder / "recurrent.params"))
    mx.nd.save(str(folder / "recurrent-results.params"), results)
