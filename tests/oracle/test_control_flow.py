"""Parton runs the loops, branches and masks that MXNet exported, and MXNet runs Parton's."""

import unittest

import mxnet as mx
import numpy as np
from harness import BUILD, PARTON, OracleTest, arrays_in, run, run_in_mxnet
from mxnet.gluon import HybridBlock, nn


class Scan(HybridBlock):
    def __init__(self):
        super().__init__()
        self.cell = mx.gluon.rnn.GRUCell(4)
        self.head = nn.Dense(2, flatten=False)

    def hybrid_forward(self, F, data, state):
        outputs, states = F.contrib.foreach(self.cell, F.tanh(data), [state])
        return self.head(outputs), states[0]


class Growth(HybridBlock):
    def __init__(self):
        super().__init__()
        self.layer = nn.Dense(4, activation="tanh")

    def hybrid_forward(self, F, data, state):
        def step(count, value):
            value = F.contrib.cond(count > 1, lambda: self.layer(value), lambda: value * 2)
            return [value], [count + 1, value]

        limit = F.sum(F.ones_like(F.slice(data, (0, 0, 0), (None, 1, 1))))
        outputs, states = F.contrib.while_loop(
            lambda count, _: count < limit, step, [F.zeros((1,)), state], max_iterations=9
        )
        return F.slice_axis(outputs[0], 0, 0, 5), states[0], states[1]  # MXNet's padding is junk.


class Selection(HybridBlock):
    def __init__(self):
        super().__init__()
        self.layer = nn.Dense(3, in_units=6)

    def hybrid_forward(self, F, data, state):
        kept = F.contrib.boolean_mask(F.relu(data), F.sum(data, axis=(1, 2)) > 0)
        return self.layer(kept), F.exp(state)


class ControlFlowTest(OracleTest):
    def test_mxnets_exports_run_and_survive_partitioning(self):
        numbers = np.random.default_rng(0)
        inputs = {
            "data0": numbers.normal(size=(5, 2, 3)).astype("float32"),
            "data1": numbers.normal(size=(2, 4)).astype("float32"),
        }
        arrays = [mx.nd.array(a) for a in inputs.values()]
        for model in (Scan, Growth, Selection):
            with self.subTest(model.__name__):
                net = model()
                net.initialize(mx.init.Xavier())
                expected = [a.asnumpy() for a in net(*arrays)]
                net.hybridize()
                net(*arrays)
                prefix = self.folder / model.__name__
                net.export(str(prefix))
                for flags in ([], ["--backend", "hpu"], ["--no-partition-if-dynamic"]):
                    self.assert_close(self.run_in_parton(prefix, inputs, *flags)[0], expected)
                given = [f"--input={name}={self.folder / name}.npy" for name in inputs]
                again = f"{prefix}-again"
                report = run(PARTON, "optimize", prefix, *given, "--backend=hpu", "--output", again)
                self.assertIn("hpu_0", report)
                self.assert_close(run_in_mxnet(again, inputs), expected)

    def test_mxnet_runs_control_flow_written_in_cpp(self):
        run(BUILD / "tests/write_exports", self.folder, "control_flow")
        prefix = self.folder / "control_flow"
        outputs = run_in_mxnet(prefix, dict(np.load(f"{prefix}-inputs.npz")))
        self.assert_close(outputs, arrays_in(f"{prefix}-outputs.npz"))


if __name__ == "__main__":
    unittest.main()
