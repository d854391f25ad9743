"""Quantized ONNX models, and the quantization of imported float ones."""

import csv
import json
import re
import unittest

import numpy as np
import onnx
from harness import OnnxTest, in_onnxruntime, make_model, node, noise, rng
from onnxruntime import quantization

MICROSOFT = {"domain": "com.microsoft"}
Q, DQ = "QuantizeLinear", "DequantizeLinear"


def codes(dtype, *shape):
    # ONNX Runtime's products saturate in 16 bits on processors without a dot instruction.
    low, high = {"u1": (0, 256), "i1": (-64, 64)}[dtype]
    return np.asarray(rng.randint(low, high, shape)).astype(dtype)


def scales(*shape):
    return np.asarray(rng.uniform(0.01, 0.02, shape)).astype("f4")


def small_network():
    """Convolutions, a residual, both poolings and two products."""
    nodes = [
        node("Conv", "x w1 b1", "c1", auto_pad="SAME_UPPER", strides=[2, 2]),
        node("Relu", "c1", "r1"),
        node("MaxPool", "r1", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p w2", "c2", pads=[1, 1, 1, 1], group=9),
        node("Conv", "c2 w3 b1", "c3"),
        node("Add", "c3 p", "sum"),
        node("GlobalAveragePool", "sum", "mean"),
        node("Flatten", "mean", "row"),
        node("Gemm", "row w4 b4", "hidden", transB=1),
        node("MatMul", "hidden w5"),
    ]
    shapes = {"w1": (9, 3, 3, 3), "b1": (9,), "w2": (9, 1, 3, 3), "w3": (9, 9, 1, 1)}
    shapes |= {"w4": (12, 9), "b4": (12,), "w5": (12, 9)}
    feeds = {"x": noise(2, 3, 16, 16)}
    weights = {name: noise(*shape) / 3 for name, shape in shapes.items()}
    return make_model(nodes, feeds, weights, opset=17), feeds


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.batches = iter([feeds])

    def get_next(self):
        return next(self.batches, None)


class QuantizedTest(OnnxTest):
    def assert_on_integers(self, model, feeds, count):
        """Asserts that hpu has `count` products and convolutions, all of them in 8 bits."""
        profile = self.succeed("profile", model, feeds, "--backend", "hpu", "--runs", "1", "--csv")
        kernels = [row["algorithm"] or "" for row in csv.DictReader(profile.splitlines())]
        layers = [name for name in kernels if re.search("dense|convolution|product", name)]
        self.assertEqual([name[:5] for name in layers], ["8-bit"] * count, kernels)

    def test_what_onnxruntimes_quantizer_writes(self):
        model, feeds = small_network()
        onnx.save(onnx.shape_inference.infer_shapes(model), self.folder / "float.onnx")
        pairs, operators = quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator
        signed, unsigned = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
        for spelling, data, weights, per_channel in [
            (pairs, signed, signed, True),
            (pairs, unsigned, unsigned, False),
            (operators, unsigned, signed, True),
            (operators, signed, signed, False),
        ]:
            with self.subTest(spelling=spelling, data=data, weights=weights):
                file = self.folder / "quantized.onnx"
                quantization.quantize_static(
                    self.folder / "float.onnx",
                    file,
                    Samples(feeds),
                    quant_format=spelling,
                    activation_type=data,
                    weight_type=weights,
                    per_channel=per_channel,
                    reduce_range=True,
                )
                self.assert_matches(file, feeds, tolerance=0.01)  # One code.
                # Weights with a zero point take a second product, for the sums of the data.
                self.assert_on_integers(file, feeds, 5 if weights == signed else 10)

    def test_dynamic_quantization(self):
        for op, x, w, attributes in [
            ("MatMulInteger", (2, 5, 600), (600, 7), {}),
            ("ConvInteger", (2, 4, 6, 5), (6, 2, 3, 3), {"pads": [1, 0, 2, 1], "group": 2}),
        ]:
            for dtype, zero in [("i1", np.int8(0)), ("u1", np.uint8(97))]:
                if op == "ConvInteger" and dtype == "i1":
                    continue
                with self.subTest(op=op, dtype=dtype):
                    nodes = [
                        node("DynamicQuantizeLinear", "x", "q step zero"),
                        node(op, "q w zero w_zero", "sums", **attributes),
                        node("Cast", "sums", "floats", to=onnx.TensorProto.FLOAT),
                        node("Mul", "floats step"),
                    ]
                    feeds = {"x": noise(*x) + 1}
                    model = make_model(nodes, feeds, {"w": codes(dtype, *w), "w_zero": zero})
                    self.assert_matches(model, feeds, tolerance=1e-6)
                    self.assert_on_integers(model, feeds, 1 if dtype == "i1" else 2)

    def test_integer_sums_are_exact(self):
        feeds = {"a": rng.randint(200, 256, (3, 4000)).astype("u1")}
        weights = {
            "b": rng.randint(200, 256, (4000, 5)).astype("u1"),
            "b_zero": codes("u1", 5) // 8,
        }
        model = make_model([node("MatMulInteger", "a b - b_zero")], feeds, weights)
        self.assert_matches(model, feeds, claimed=False)

    def test_a_tie_at_the_input_is_rounded_as_in_the_file(self):
        feeds = {"x": np.arange(256, dtype="f4") / 255}
        weights = {"scale": np.float32(2 / 255), "zero": np.int8(-3)}
        self.assert_matches(make_model([node(Q, "x scale zero")], feeds, weights), feeds)

    def test_weights_with_scales_along_the_sum_stay_in_floats(self):
        nodes = [
            node(Q, "x step", "q"),
            node(DQ, "q step", "rounded"),
            node(DQ, "w scales", "weights", axis=0),
            node("MatMul", "rounded weights"),
        ]
        feeds = {"x": noise(3, 10)}
        weights = {"step": scales(), "w": codes("i1", 10, 10), "scales": scales(10)}
        self.assert_matches(make_model(nodes, feeds, weights), feeds)

    def test_float_weights_that_are_rounded_and_then_transposed(self):
        nodes = [
            node(Q, "x step zero", "q"),
            node(DQ, "q step zero", "rounded"),
            node(Q, "w scales zeros", "codes", axis=0),
            node(DQ, "codes scales zeros", "rows", axis=0),
            node("Transpose", "rows", "columns", perm=[1, 0]),
            node("MatMul", "rounded columns"),
        ]
        feeds = {"x": noise(2, 3, 10)}
        weights = {"step": scales(), "zero": np.int8(5), "w": noise(10, 10), "scales": scales(10)}
        model = make_model(nodes, feeds, weights | {"zeros": np.zeros(10, "i1")})
        self.assert_matches(model, feeds)
        self.assert_on_integers(model, feeds, 1)

    def test_operators_on_codes(self):
        x, w, y = "x xs xz ", "w ws wz ", "ys yz"
        feeds = {"x": codes("u1", 2, 3, 4, 4), "w": codes("u1", 2, 3, 4, 4)}
        feeds["condition"] = noise(4, 4) > 0
        weights = {name: scales() for name in ("xs", "ws", "ys")}
        weights |= {"xz": np.uint8(120), "wz": np.uint8(131), "yz": np.uint8(90)}
        weights |= {"fine": np.float32(1 / 256), "zero": np.uint8(0)}
        cases = [
            ("QLinearMul", x + w + y, {}),
            ("QLinearWhere", "condition " + x + w + y, {}),
            ("QLinearConcat", f"{y} {x}{w}", {"axis": 1}),
            ("QLinearSigmoid", x + y, {}),
            ("QLinearLeakyRelu", x + y, {"alpha": 0.3}),
            ("QLinearSoftmax", x + "fine zero", {"axis": 2, "opset": 13}),
            ("QLinearSoftmax", x + "fine zero", {"axis": 2, "opset": 11}),
            ("QLinearAveragePool", x + y, {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
        ]
        nodes = [
            node(op, inputs, f"y{i}", **attributes, **MICROSOFT)
            for i, (op, inputs, attributes) in enumerate(cases)
        ]
        model = make_model(nodes, feeds, weights, " ".join(part.output[0] for part in nodes))
        self.assert_matches(model, feeds)

    def test_products_that_give_floats(self):
        feeds = {"x": noise(5, 40), "q": codes("u1", 40, 5), "step": scales(), "zero": codes("u1")}
        weights = {"w": codes("i1", 40, 6), "scales": scales(6), "zeros": codes("i1", 6) // 4}
        weights |= {"bias": noise(6), "sums": rng.randint(-999, 999, 6).astype("i4")}
        nodes = [
            node("DynamicQuantizeMatMul", "x w scales - bias", "y0", **MICROSOFT),
            node(
                "QGemm", "q step zero w scales zeros sums", "y1", transA=1, alpha=0.5, **MICROSOFT
            ),
            node("Transpose", "q", "rows"),
            node("MatMulIntegerToFloat", "rows w step scales zero zeros bias", "y2", **MICROSOFT),
        ]
        self.assert_matches(make_model(nodes, feeds, weights, "y0 y1 y2"), feeds)

    def test_weights_of_a_few_bits(self):
        feeds = {"x": noise(2, 3, 80)}
        for bits, zeros in [(4, "-"), (4, "zeros"), (8, "zeros")]:
            with self.subTest(bits=bits, zeros=zeros):
                weights = {"w": codes("u1", 6, 3, 4 * bits), "scales": scales(6, 3)}
                weights["zeros"] = codes("u1", 6, (3 * bits + 7) // 8)
                sizes = {"K": 80, "N": 6, "bits": bits, "block_size": 32}
                product = node("MatMulNBits", f"x w scales {zeros}", **sizes, **MICROSOFT)
                self.assert_matches(make_model([product], feeds, weights), feeds)

    def test_an_imported_float_model_quantizes(self):
        nodes = [
            node("Gather", "table ids", "rows"),
            node("MatMul", "rows w", "product"),
            node("Add", "bias product", "hidden"),
            node("Shape", "ids", "shape"),
            node("Concat", "shape heads", "by_head", axis=0),
            node("Reshape", "hidden by_head"),
        ]
        feeds = {"ids": rng.randint(-50, 50, (2, 7))}
        weights = {"table": noise(50, 64), "w": noise(64, 32), "bias": noise(32)}
        weights["heads"] = np.array([4, 8])
        model = make_model(nodes, feeds, weights, shapes={"ids": ["batch", "length"]})
        np.savez(self.folder / "samples.npz", ids=rng.randint(-50, 50, (64, 7)))
        for mode, tolerance in [("int8", 0.03), ("dynamic", 0.02), ("w8", 0.02), ("w4", 0.2)]:
            with self.subTest(mode=mode):
                options = [f"mode={mode}", "strict=true", f"calibration={self.folder}/samples.npz"]
                words = ["--backend", "quantize", *(w for o in options for w in ("--option", o))]
                self.succeed("optimize", model, feeds, *words, "--output", self.folder / "small")
                graph = json.loads((self.folder / "small-symbol.json").read_text())
                ops = {part["op"] for part in graph["nodes"]}
                self.assertLessEqual({"_quantized_embedding", "_quantized_dense"}, ops)
                other = {"ids": rng.randint(-50, 50, (3, 4))}
                actual = self.in_parton(self.folder / "small", other, "--backend", "hpu")
                self.assert_same(actual, in_onnxruntime(model, other), tolerance)
        self.assert_refused(self.folder / "small", {"ids": np.array([[50]])}, "ind")


if __name__ == "__main__":
    unittest.main()
