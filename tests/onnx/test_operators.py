"""Corners of the plain operators that the onnx package's cases leave out."""

import unittest

import mxnet as mx
import numpy as np
from harness import OnnxTest, in_onnxruntime, make_model, node, noise, rng

LOWEST, HIGHEST = np.iinfo("i8").min, np.iinfo("i8").max


class OperatorTest(OnnxTest):
    def check(self, part, feeds, weights=None, opset=21, **settings):
        model = make_model([part], feeds, weights, " ".join(part.output), opset=opset)
        self.assert_matches(model, feeds, **settings)

    def test_slices_are_those_of_python(self):
        x = noise(7, 2)
        bounds = [(1, HIGHEST, 3), (-1, LOWEST, -2), (9, 2, -1), (5, 2, 1), (2, 99, HIGHEST)]
        for start, end, step in [*bounds, (HIGHEST, LOWEST, LOWEST)]:
            weights = {"starts": [start], "ends": [end], "steps": [step]}
            part = node("Slice", "x starts ends - steps")
            self.check(part, {"x": x}, weights, expected=[x[start:end:step]], claimed=False)

    def test_padding_may_be_wider_than_its_axis(self):
        x = noise(3, 4)
        for mode in ("reflect", "wrap", "edge"):
            expected = [np.pad(x[:, 1:], ((7, 0), (0, 9)), mode)]
            part = node("Pad", "x pads", mode=mode)
            self.check(part, {"x": x}, {"pads": [7, -1, 0, 9]}, expected=expected)

    def test_a_scatter_combines_equal_indices(self):
        feeds = {"x": noise(4, 3), "at": rng.randint(-4, 4, (11, 1)), "new": noise(11, 3)}
        for reduction, function in (("mul", np.multiply), ("max", np.maximum), ("min", np.minimum)):
            expected = feeds["x"].copy()
            function.at(expected, feeds["at"][:, 0], feeds["new"])
            self.check(
                node("ScatterND", "x at new", reduction=reduction), feeds, expected=[expected]
            )

    def test_an_index_out_of_range_is_an_error_on_every_backend(self):
        for op_type, index in (("Gather", 3), ("GatherElements", -4), ("GatherND", 3)):
            feeds = {"x": noise(3), "at": np.array([index])}
            model = make_model([node(op_type, "x at")], feeds)
            for backend in ((), ("--backend", "hpu")):
                done = self.command("run", model, feeds, *backend)
                self.assertEqual(done.returncode, 1)
                self.assertIn("an index is outside an axis of 3", done.stderr)

    def test_integers_are_exact(self):
        feeds = {"x": np.array([3, -7, 2, -1, 2**27 + 1]), "n": np.array([39, 21, -1, -3, 2])}
        expected = [np.array([3**39, (-7) ** 21, 0, -1, (2**27 + 1) ** 2])]
        self.check(node("Pow", "x n"), feeds, expected=expected)
        feeds = {"x": np.array([2**27 + 1, -5])}
        self.check(node("Pow", "x n"), feeds, {"n": np.array(2)}, expected=[feeds["x"] ** 2])
        feeds = {"x": np.array([[5, LOWEST, LOWEST, HIGHEST]])}
        self.check(node("ArgMin", "x", axis=1, select_last_index=1), feeds)

    def test_no_step_on_the_way_loses_the_result(self):
        large = np.float16([40000])
        self.check(node("Mean", "a a"), {"a": large}, expected=[large])
        self.check(node("Sum", "a a b"), {"a": large, "b": -large}, expected=[large])
        self.check(node("Sign", "x"), {"x": np.float32([np.nan, -2, 0])})
        feeds = {"x": np.float32([-1, -2]), "n": np.array([2**24 + 1, -2])}
        self.check(node("Pow", "x n"), feeds, expected=[np.float32([-1, 0.25])])
        self.check(
            node("ReduceMean", "x"), {"x": np.full(2, 2**60 + 1)}, expected=[np.array([2**60 + 1])]
        )

    def test_a_softmax_before_set_13_merges_its_axes(self):
        for op_type in ("Softmax", "LogSoftmax", "Hardmax"):
            self.check(node(op_type, "x"), {"x": noise(2, 3, 4)}, opset=11)

    def test_layers_with_weights_that_become_mxnets(self):
        feeds = {"x": noise(2, 4, 7, 6)}
        statistics = {"a": noise(4), "b": noise(4), "m": noise(4), "v": noise(4) ** 2}
        self.check(node("BatchNormalization", "x a b m v", epsilon=0.1), feeds, statistics)
        self.check(node("LayerNormalization", "x a b"), feeds, {"a": noise(6), "b": noise(6)})
        weights = {"w": noise(6, 2, 3, 2), "b": noise(6)}
        for pads in ([1, 2, 1, 2], [0, 1, 2, 0]):
            part = node("Conv", "x w b", group=2, pads=pads, strides=[2, 1], dilations=[1, 2])
            self.check(part, feeds, weights)
        for by_rows in (0, 1):
            weights = {"w": noise(5, 5), "b": noise(5)}
            self.check(node("Gemm", "x w b", transB=by_rows), {"x": noise(3, 5)}, weights)

    def test_stock_mxnet_runs_the_export_of_a_convolutional_network(self):
        nodes = [
            node("Conv", "x w", "maps", pads=[1] * 4),
            node("BatchNormalization", "maps a b m v", "normal"),
            node("Clip", "normal low high", "clipped"),
            node("MaxPool", "clipped", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
            node("GlobalAveragePool", "pooled", "means"),
            node("Flatten", "means", "features"),
            node("Gemm", "features head bias", "scores", transB=1),
            node("Softmax", "scores"),
        ]
        weights = {"w": noise(4, 3, 3, 3), "head": noise(5, 4), "bias": noise(5)}
        weights |= {name: noise(4) ** 2 for name in "abmv"}
        weights |= {"low": np.float32(0), "high": np.float32(6)}
        feeds = {"x": noise(2, 3, 8, 8)}
        model = make_model(nodes, feeds, weights)
        for backend in ((), ("--backend", "hpu")):
            self.succeed("optimize", model, feeds, *backend, "--output", self.folder / "net")
            files = f"{self.folder}/net-symbol.json", f"{self.folder}/net-0000.params"
            net = mx.gluon.SymbolBlock.imports(files[0], ["x"], files[1])
            self.assert_same([net(mx.nd.array(feeds["x"])).asnumpy()], in_onnxruntime(model, feeds))

    def test_random_numbers_have_their_distributions(self):
        feeds = {"x": np.full(20000, 0.25, "f4")}
        nodes = [
            node("RandomNormalLike", "x", "normal", mean=3.0, scale=2.0),
            node("RandomUniform", "", "uniform", low=-1.0, high=5.0, shape=[20000], seed=1.0),
            node("Bernoulli", "x", "coins"),
            node("Multinomial", "logits", "classes", sample_size=20000),
            node("Dropout", "x rate on", "dropped mask"),
        ]
        weights = {"logits": np.log(np.float32([[1, 3]])), "rate": np.float32(0.2), "on": True}
        model = make_model(nodes, feeds, weights, "normal uniform coins classes dropped mask")
        moments = [(3, 2), (2, 3**0.5), (0.25, 0.433), (0.75, 0.433), (0.25, 0.125), (0.8, 0.4)]
        for backend in ((), ("--backend", "hpu")):
            for draws, (mean, deviation) in zip(
                self.in_parton(model, feeds, *backend), moments, strict=True
            ):
                self.assertAlmostEqual(draws.mean(), mean, delta=deviation / 30)
                self.assertAlmostEqual(draws.std(), deviation, delta=deviation / 30)


if __name__ == "__main__":
    unittest.main()
