"""ONNX Runtime gives Parton's answers on Parton's exports, at other shapes too."""

import json
import math
import os
import subprocess
import unittest
from pathlib import Path

import numpy as np
import onnx
from harness import OnnxTest, in_onnxruntime, make_model, node, noise

WRITER = os.environ.get("PARTON_WRITE_ONNX") or f"{os.environ.get('PARTON_BUILD')}/tests/write_onnx"
CASES = Path(__file__).parents[1] / "fixtures/mxnet/operators"
# Of MXNet's operator cases, only one in so many runs by default.
CASE_STRIDE = 1 if "PARTON_ALL_CASES" in os.environ else 23
NAN, INF = math.nan, math.inf
SPECIAL = np.array([NAN, INF, -INF, 0, -0.0, 1e-9, -1, 2.5, -300.5, 1e30], "f4")
WINDOW = {"strides": (2, 1), "before": (1, 0), "after": (0, 1)}
SLIDING = WINDOW | {"dilations": (1, 2), "groups": 2}


def axes_of(port):
    return [axis.dim_param or axis.dim_value for axis in port.type.tensor_type.shape.dim]


def flag_of(array):
    return ["f4", "f8", "f2", "u1", "i4", "i1", "i8", "?"].index(array.dtype)


def operators_of(model):
    return {part.op_type for part in model.graph.node}


def case_input(entry, position):
    dtype, shape, values = entry
    if values not in ("signed", "positive"):
        return np.array(values.split(), float).astype(dtype).reshape(shape)
    steps = (np.arange(math.prod(shape)) * 37 + position * 11) % 41
    return (
        ((steps + 1) / 16 if values == "positive" else (steps - 20) / 8)
        .astype(dtype)
        .reshape(shape)
    )


class ExportTest(OnnxTest):
    def symbol(self, inputs, *steps):
        """Each step is an operator, its inputs by position among the inputs and the earlier steps,
        its attributes, and perhaps a count of outputs. Those that none reads are the outputs."""
        nodes = [
            {"op": "null", "name": name, "inputs": [], "attrs": {"__dtype__": str(flag_of(x))}}
            for name, x in inputs.items()
        ]
        read = {source for step in steps for source in step[1]}
        heads = []
        for op, sources, attrs, *count in steps:
            if len(nodes) not in read:
                heads += [[len(nodes), i, 0] for i in range(count[0] if count else 1)]
            texts = {key: str(value) for key, value in attrs.items()}
            links = [[source, 0, 0] for source in sources]
            nodes.append({"op": op, "name": f"step{len(nodes)}", "attrs": texts, "inputs": links})
        settings = {"mxnet_version": ["int", 10901], "is_np_shape": ["int", 1]}
        graph = {"nodes": nodes, "arg_nodes": list(range(len(inputs))), "heads": heads}
        file = self.folder / "net-symbol.json"
        file.write_text(json.dumps(graph | {"attrs": settings}))
        return file

    def export(self, source, feeds, *words):
        file = self.folder / "export.onnx"
        self.succeed("optimize", source, feeds, "--output", file, *words)
        onnx.checker.check_model(str(file), full_check=True)
        return onnx.load(str(file))

    def assert_exports(self, source, feeds, *other_feeds):
        model = self.export(source, feeds)
        for given in (feeds, *other_feeds):
            self.assert_same(in_onnxruntime(model, given), self.in_parton(source, given), 1e-5)
        return model

    def assert_steps_export(self, arrays, *steps):
        feeds = {f"x{i}": array for i, array in enumerate(arrays)}
        return self.assert_exports(self.symbol(feeds, *steps), feeds)

    def assert_run_fails(self, model, feeds, phrase):
        with self.assertRaisesRegex(Exception, phrase):
            in_onnxruntime(model, feeds)

    def test_mxnets_operator_cases(self):
        lines = [line for file in sorted(CASES.iterdir()) for line in file.read_text().splitlines()]
        exported = 0
        for case in map(json.loads, lines[::CASE_STRIDE]):
            feeds = {f"x{i}": case_input(entry, i) for i, entry in enumerate(case["inputs"])}
            step = case["op"], range(len(feeds)), case["attrs"], len(case["outputs"])
            source, file = self.symbol(feeds, step), self.folder / "export.onnx"
            done = self.command("optimize", source, feeds, "--output", file)
            if not feeds or "cannot be written as ONNX" in done.stderr:
                continue
            exported += 1
            with self.subTest(case["op"], attrs=case["attrs"]):
                self.assertEqual(done.returncode, 0, done.stderr)
                onnx.checker.check_model(str(file), full_check=True)
                expected = [case_input(entry, 0) for entry in case["outputs"]]
                tolerance = 1e-3 if any(y.dtype == "f2" for y in expected) else 1e-4
                self.assert_same(in_onnxruntime(file, feeds), expected, tolerance)
        self.assertGreater(exported, 0.8 * len(lines) / CASE_STRIDE)

    def test_floats_at_their_extremes(self):
        table = np.stack([np.roll(SPECIAL, 3), np.linspace(-1, 1, 10, dtype="f4").round()])
        binary = ("maximum", "minimum", "atan2", "not_equal", "less_equal")
        self.assert_steps_export(
            [SPECIAL, SPECIAL[:, None] + np.float32(0)],
            *((f"core.{name}", [0, 1], {}) for name in binary),
            *(("core.cast", [0], {"dtype": name}) for name in ("int64", "int8", "uint8", "bool")),
        )
        self.assert_steps_export(
            [table],
            ("core.reduce_max", [0], {"axes": (1,)}),
            ("core.reduce_min", [0], {"axes": (0,)}),
            ("core.argmax", [0], {"axis": 1}),
            ("core.argsort", [0], {"axis": 1, "descending": True, "count": 7}),
            ("core.argsort", [0], {"axis": 1, "descending": False, "count": 10}),
            ("relu", [0], {}),
            ("clip", [0], {"a_min": -1, "a_max": 1}),
        )

    def test_expm1_and_log1p_keep_small_values(self):
        feeds = {"x": np.array([1e-12, -3e-8, 1e-4, -0.5, 20], "f4")}
        model = self.export(self.symbol(feeds, ("expm1", [0], {}), ("log1p", [0], {})), feeds)
        expected = [function(feeds["x"].astype("f8")) for function in (np.expm1, np.log1p)]
        np.testing.assert_allclose(in_onnxruntime(model, feeds), expected, rtol=1e-5)

    def test_integers_wrap_and_divide_by_anything(self):
        for dtype in ("int8", "uint8", "int32", "int64"):
            limits = np.iinfo(dtype)
            values = np.array([limits.min, limits.max, 0, 1, 7, -1, -7]).astype(dtype)
            binary = ("divide", "remainder", "add", "multiply", "maximum", "xor", "less")
            with self.subTest(dtype):
                self.assert_steps_export(
                    [values, values[:, None]],
                    *((f"core.{name}", [0, 1], {}) for name in binary),
                    ("core.negate", [0], {}),
                    ("core.cumsum", [0], {"axis": 0}),
                    ("core.reduce_max", [0], {"axes": (0,)}),
                    ("core.argsort", [0], {"axis": 0, "descending": True, "count": 7}),
                )

    def test_moves_of_every_type(self):
        indices = np.array([[3, -2], [9, 3]])
        margins = {"before": (1, 0), "after": (0, 2), "between": (2, 1)}
        for dtype in ("f4", "f2", "int8", "bool"):
            x, updates = (
                (noise(*shape) * 3).round().astype(dtype) for shape in ((2, 5), (2, 2, 2))
            )
            with self.subTest(dtype):
                self.assert_steps_export(
                    [x, indices, updates],
                    ("core.constant", [], {"shape": (), "dtype": x.dtype, "values": (1,)}),
                    ("core.pad", [0, 3], margins),
                    ("core.gather", [0, 1], {"axis": 1}),
                    ("core.scatter", [0, 1, 2], {"axis": 1, "combine": "replace"}),
                    ("core.slice", [0], {"begin": (1, 4), "step": (-1, -2), "shape": (2, 3)}),
                    ("core.broadcast", [0], {"shape": (3, 2, 5)}),
                )

    def test_windows_and_their_gradients(self):
        image, filters, response = noise(2, 4, 7, 6), noise(6, 2, 3, 2), noise(2, 6, 3, 5)
        self.assert_steps_export(
            [image, filters, response],
            ("core.convolution", [0, 1], SLIDING),
            ("core.convolution_input_gradient", [2, 1], SLIDING | {"shape": image.shape}),
            ("core.convolution_filter_gradient", [0, 2], SLIDING | {"shape": filters.shape}),
        )
        for function in ("max", "mean", "sum"):
            pool = WINDOW | {"function": function, "window": (3, 2)}
            with self.subTest(function):
                self.assert_steps_export(
                    [image, noise(2, 4, 3, 6)],
                    ("core.pool", [0], pool),
                    ("core.pool", [0], pool | {"before": (4, 0)}),
                    ("core.pool_gradient", [0, 1], pool),
                )

    def test_random_numbers(self):
        self.assert_steps_export([np.array([-77])], ("core.random_bits", [0], {"shape": (3, 5)}))
        feeds = {"x": np.zeros(4000, "f4")}
        drawn = ("_random_normal_like", [0], {"loc": 3, "scale": 2})
        first, second = in_onnxruntime(self.export(self.symbol(feeds, drawn, drawn), feeds), feeds)
        np.testing.assert_allclose([first.mean(), first.std()], [3, 2], atol=0.25)
        self.assertLess(abs(np.corrcoef(first, second)[0, 1]), 0.15)

    def test_boxes_are_suppressed_as_in_parton(self):
        def boxes(images, count):
            corners = noise(images, count, 2).round(1)
            classes, scores = (noise(images, count, 1) * 2).round() % 3, noise(images, count, 1)
            sides = noise(images, count, 2) + 2  # Some are inside out.
            return {"x": np.concatenate([classes, scores.round(1), corners, corners + sides], 2)}

        for attrs in ({"id_index": 0, "background_id": 1}, {"topk": 30, "out_format": "center"}):
            feeds = boxes(2, 80)
            source = self.symbol(feeds, ("_contrib_box_nms", [0], attrs | {"overlap_thresh": 0.3}))
            self.assert_exports(source, feeds, boxes(3, 9))

    def test_an_axis_is_open_only_where_one_spelling_serves_all_extents(self):
        def cut(begin, end, step=1):
            return "slice", [0], {"begin": (None, begin), "end": (None, end), "step": (None, step)}

        for step, is_open in (
            (cut(None, None, 2), True),
            (cut(None, None, -1), True),
            (cut(None, None, -3), True),
            (cut(-1, None), True),
            (("mean", [0], {"axis": 1}), True),
            (("sort", [0], {"axis": 1}), True),
            (cut(0, 100), False),
            (cut(0, 5_000_000), False),
            (cut(-3, None), False),
            (("_np_squeeze", [0], {}), False),
        ):
            with self.subTest(step):
                others = [{"x": noise(3, length)} for length in (1, 130) if is_open]
                feeds = {"x": noise(2, 6)}
                model = self.assert_exports(self.symbol(feeds, step), feeds, *others)
                self.assertEqual(axes_of(model.graph.input[0])[1], "length" if is_open else 6)

    def test_inputs_that_must_agree_share_an_axis_and_others_do_not(self):
        def feeds(rows, depth, columns):
            return {"a": noise(rows, depth), "b": noise(depth, columns)}

        source = self.symbol(feeds(1, 1, 1), ("dot", [0, 1], {}))
        model = self.assert_exports(source, feeds(1, 1, 1), feeds(2, 3, 4))
        (rows, depth), (same_depth, columns) = map(axes_of, model.graph.input)
        self.assertEqual((depth, len({rows, depth, columns})), (same_depth, 3))
        self.assertEqual(axes_of(model.graph.output[0]), [rows, columns])
        self.assert_run_fails(model, {"a": noise(2, 3), "b": noise(1, 4)}, "the same in all inputs")
        fixed = self.export(source, feeds(2, 3, 4), "--fixed-shapes")
        self.assertEqual(list(map(axes_of, fixed.graph.input)), [[2, 3], [3, 4]])

    def test_a_shared_axis_is_checked_where_only_one_input_is_read(self):
        feeds = {"a": noise(2, 3), "b": noise(2, 3)}
        nodes = [node("Shape", "b", "shape"), node("Expand", "a shape")]
        source = make_model(nodes, feeds, shapes={"a": ["n", 3], "b": ["m", 3]})
        model = self.assert_exports(source, feeds, {"a": noise(5, 3), "b": noise(5, 3)})
        self.assert_run_fails(model, {"a": noise(1, 3), "b": noise(5, 3)}, "the same in all inputs")

    def test_a_comparison_that_no_probe_changes_is_checked(self):
        nodes = [
            node("Shape", "x", "length"),
            node("Equal", "length special", "is_special"),
            node("Where", "is_special none some", "pads"),
            node("Pad", "x pads"),
        ]
        weights = {"special": [512], "none": [0, 0], "some": [0, 3]}
        source = make_model(nodes, {"x": noise(2)}, weights, shapes={"x": ["n"]})
        model = self.assert_exports(source, {"x": noise(2)}, {"x": noise(511)})
        self.assert_run_fails(model, {"x": noise(512)}, "does not hold for this shape")

    def test_one_error_names_all_that_onnx_lacks(self):
        steps = ("erfinv", [0], {}), ("relu", [1], {}), ("gammaln", [2], {})
        file = self.folder / "export.onnx"
        file.write_text("old")
        feeds = {"x": noise(3)}
        done = self.command("optimize", self.symbol(feeds, *steps), feeds, "--output", file)
        self.assertIn("cannot be written as ONNX: erfinv, gammaln", done.stderr)
        self.assertEqual((done.returncode, file.read_text()), (1, "old"))

    def test_an_onnx_model_keeps_its_names_and_may_be_written_over_itself(self):
        weights = {"größe/0": noise(300, 1024), "constant": noise(1024)}
        parts = [node("MatMul", "x größe/0", "product"), node("Add", "product constant", "sum")]
        feeds, longer = {"x": noise(2, 5, 300)}, {"x": noise(2, 9, 300)}
        original = make_model(parts, feeds, weights, "sum product", {"x": [2, "tokens", 300]})
        file = self.folder / "export.onnx"
        onnx.save(original, file)
        for words in (["--external-data"], ["--external-data"], []):
            model = self.export(file, feeds, *words)
            self.assertEqual(axes_of(model.graph.input[0]), [2, "tokens", 300])
            self.assertEqual([y.name for y in model.graph.output], ["sum", "product"])
            self.assertEqual({tensor.name for tensor in model.graph.initializer}, set(weights))
            for actual in (in_onnxruntime(file, longer), self.in_parton(file, longer)):
                self.assert_same(actual, in_onnxruntime(original, longer))
            stored = onnx.load(str(file), load_external_data=False).graph.initializer
            places = [{entry.key: entry.value for entry in t.external_data} for t in stored]
            self.assertEqual(
                [int(p["offset"]) % 4096 for p in places if p], [0, 0] if words else []
            )

    def test_blocks_written_in_cpp(self):
        subprocess.run([WRITER, self.folder], check=True)
        models = {file.stem: onnx.load(str(file)) for file in self.folder.glob("*.onnx")}
        self.assertEqual(len(models), 17)
        for name, model in models.items():
            with self.subTest(name):
                onnx.checker.check_model(model, full_check=True)
                for call in map(np.load, self.folder.glob(f"{name}-?.npz")):
                    arrays, count = list(call.values()), len(model.graph.input)
                    feeds = {x.name: arrays[i] for i, x in enumerate(model.graph.input)}
                    # A rounding may fall the other way, and move a code by one.
                    tolerance = 1e-2 if name in ("int8", "dynamic", "w8", "w4") else 1e-5
                    self.assert_same(in_onnxruntime(model, feeds), arrays[count:], tolerance)

        for name, axes in {
            "resnet": ["batch", 3, "height", "width"],
            "bert": ["batch", "length"],
            "lstm": ["length", "batch", 3],
            "vit": ["batch", 3, 8, 8],
            "shape_reader": [2, 3],
        }.items():
            self.assertEqual(axes_of(models[name].graph.input[0]), axes)
        for name, wanted in {
            "resnet": {"Conv", "BatchNormalization", "Relu", "GlobalAveragePool", "Gemm"},
            "bert": {"LayerNormalization", "Softmax"},
            "int8": {"QuantizeLinear", "DequantizeLinear", "MatMulInteger"},
            "lstm": {"LSTM"},
            "looping": {"Scan", "Loop"},
        }.items():
            self.assertLessEqual(wanted, operators_of(models[name]))
        notes = models["resnet"].graph.node[0].metadata_props
        self.assertEqual([(note.key, note.value) for note in notes], [("parton.backend", "hpu")])

        ids = np.ones((1, 41), "i8")
        too_long = {"data0": ids, "data1": ids.astype("f4"), "data2": ids}
        self.assert_run_fails(models["bert"], too_long, "length must be from 1 to 40")
        self.assert_run_fails(models["gpt2"], {"data": ids}, "positions.*from 0 to 31")
        self.assert_run_fails(models["llama"], {"data": -ids}, "an index must be")


if __name__ == "__main__":
    unittest.main()
