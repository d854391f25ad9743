"""Networks that MXNet exports in NumPy mode or in 16 bits, and the page on operator coverage."""

import json
import os
import runpy
import subprocess
import unittest
from pathlib import Path

os.environ["MXNET_MKLDNN_ENABLED"] = "0"
os.environ["MXNET_STORAGE_FALLBACK_LOG_VERBOSE"] = "0"

import mxnet as mx
import numpy as np
from harness import PARTON, OracleTest
from mxnet.contrib import amp
from mxnet.gluon import HybridBlock, nn

BACKENDS = ([], ["--backend", "hpu"])


class NumpyEncoder(HybridBlock):
    """Masked attention and pooling, written as GluonNLP writes them."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(20, 8), nn.LayerNorm()
        self.project, self.output = nn.Dense(24, flatten=False), nn.Dense(5)

    def hybrid_forward(self, F, ids, lengths):
        x = self.norm(self.embed(ids))
        steps = F.npx.arange_like(x, axis=1)
        valid = steps.reshape(1, -1) < F.np.expand_dims(lengths, -1)
        q, k, v = (
            F.npx.reshape(part, (-2, -2, 2, -1)) for part in F.np.split(self.project(x), 3, axis=-1)
        )
        scores = F.np.einsum("binc,bjnc->bnij", q, k) / 2.0
        scores = F.np.where(F.npx.reshape(valid, (-2, 1, 1, -1)), scores, -1e18)
        weights = F.npx.softmax(scores) * F.np.tril(F.np.ones_like(scores))
        mixed = F.np.matmul(weights, F.np.swapaxes(v, 1, 2)).transpose((0, 2, 1, 3))
        y = x + F.npx.leaky_relu(F.npx.reshape(mixed, (-2, -2, -1)), act_type="gelu")
        y = y * F.np.expand_dims(valid, -1)
        pooled = F.np.concatenate([y[:, 0], y.mean(axis=1), y.max(axis=1), y.std(axis=1)], axis=-1)
        logits = self.output(F.np.tanh(pooled / F.np.linalg.norm(pooled, axis=1, keepdims=True)))
        return logits, logits.argmax(axis=-1), F.np.cumsum(valid.astype("int32"), axis=1)


def coverage_tool():
    return runpy.run_path(str(Path(__file__).parents[2] / "tools/operator_coverage.py"))


def small_cnn():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(8, 3), nn.BatchNorm(), nn.PReLU(), nn.MaxPool2D(), nn.Conv2D(8, 1))
    net.add(nn.Swish(), nn.HybridLambda(lambda _, x: x + 1 / (2 + x)))  # AMP divides in float32.
    net.add(nn.LayerNorm(), nn.GlobalMaxPool2D(), nn.Flatten(), nn.Dense(4))
    return net


class OperatorsTest(OracleTest):
    def setUp(self):
        super().setUp()
        mx.random.seed(1)
        self.prefix = self.folder / "net"
        self.images = np.random.default_rng(1).normal(size=(2, 3, 12, 12)).astype("f4")

    def export(self, net, *inputs):
        net.initialize(mx.init.Xavier())
        net.hybridize()
        outputs = net(*inputs)
        net.export(str(self.prefix))
        return [y.asnumpy() for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]

    def operators(self):
        nodes = json.loads(Path(f"{self.prefix}-symbol.json").read_text())["nodes"]
        return {node["op"] for node in nodes}

    def test_numpy_mode_exports(self):
        tokens = {"data0": np.arange(12, dtype="f4").reshape(2, 6), "data1": np.array([6, 3], "f4")}
        mx.npx.set_np()
        self.addCleanup(mx.npx.reset_np)
        for make, inputs in ((NumpyEncoder, tokens), (small_cnn, {"data": self.images})):
            expected = self.export(make(), *map(mx.np.array, inputs.values()))
            self.assertIn("_npi_multiply", self.operators())
            for backend in BACKENDS:
                self.assert_close(self.run_in_parton(self.prefix, inputs, *backend)[0], expected)

    # MXNet convolves float16 only on a GPU, so the answer is that of the float32 network.
    def check_16_bits(self, images, expected):
        for backend in BACKENDS:
            (actual,), _ = self.run_in_parton(self.prefix, {"data": images}, *backend)
            np.testing.assert_allclose(actual, expected, atol=2**-7 * np.abs(expected).max())

    def test_float16_weights(self):
        net = small_cnn()
        (expected,) = self.export(net, mx.nd.array(self.images))
        net.cast("float16")
        net(mx.sym.var("data")).save(f"{self.prefix}-symbol.json")
        weights = {f"arg:{name}": value.data() for name, value in net.collect_params().items()}
        self.assertEqual({value.dtype for value in weights.values()}, {np.float16, np.float32})
        mx.nd.save(f"{self.prefix}-0000.params", weights)
        self.check_16_bits(self.images.astype("f2"), expected)

    def test_mixed_precision(self):
        (expected,) = self.export(small_cnn(), mx.nd.array(self.images))
        checkpoint = mx.model.load_checkpoint(str(self.prefix), 0)
        graph, *weights = amp.convert_model(*checkpoint, cast_optional_params=True)
        # What amp.init() puts before a sum. Calling it would change MXNet for the other tests.
        half, whole = mx.sym.amp_multicast(graph.astype("float16"), graph, num_outputs=2)
        graph = (half + whole) / 2
        mx.model.save_checkpoint(str(self.prefix), 0, graph, *weights, remove_amp_cast=False)
        self.assertLessEqual({"amp_cast", "amp_multicast"}, self.operators())
        self.check_16_bits(self.images, expected)

    def test_every_operator_is_mxnets_or_documented(self):
        self.assertEqual(coverage_tool()["undocumented"](PARTON), [])

    def test_the_listing_says_what_lowers(self):
        listing = subprocess.run([PARTON, "ops"], capture_output=True, text=True, check=True).stdout
        for line in ("core.add  (core)", "relu  (lowers)", "_random_gamma_like  (no lowering)"):
            self.assertIn(line, listing.splitlines())

    def test_the_coverage_page_is_true(self):
        tool = coverage_tool()
        self.assertEqual(tool["PAGE"].read_text(), tool["page"](PARTON), tool["__doc__"])


if __name__ == "__main__":
    unittest.main()
