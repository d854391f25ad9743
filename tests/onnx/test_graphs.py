"""Shapes that a file computes, branches, loops, sequences and functions."""

import unittest

import numpy as np
from harness import OnnxTest, in_onnxruntime, make_graph, make_model, node, noise
from onnx import AttributeProto, TensorProto, helper

OPEN = {"x": ["batch", "length"]}


def ints(*values):
    return np.array(values, "i8")


def body(nodes, inputs=None, outputs="y", weights=None):
    """Its inputs have the types of the examples, and any shape."""
    graph = make_graph(nodes, inputs or {}, weights, outputs)
    for port, example in zip(graph.input, (inputs or {}).values(), strict=True):
        if example.ndim > 0:
            port.type.tensor_type.ClearField("shape")
    return graph


STEP = {"step": np.array(0), "going": np.array(True)}


class GraphTest(OnnxTest):
    def assert_one_subgraph(self, model, shapes):
        """Also after an export that was partitioned for the first shape."""
        for shape in shapes:
            feeds = {"x": noise(*shape)}
            self.assert_matches(model, feeds)
            words = ("--backend", "hpu", "--output", self.folder / f"for{shape[0]}")
            self.assertIn(" in 1 subgraph:", self.succeed("optimize", model, feeds, *words))
        exported = self.in_parton(self.folder / f"for{shapes[0][0]}", feeds)
        self.assert_same(exported, in_onnxruntime(model, feeds))

    def assert_matches_as_exported(self, model, feeds, **settings):
        self.assert_matches(model, feeds, **settings)
        self.succeed("optimize", model, feeds, "--backend", "hpu", "--output", self.folder / "net")
        self.assert_same(self.in_parton(self.folder / "net", feeds), in_onnxruntime(model, feeds))

    def test_integer_arithmetic_on_shapes_cuts_no_subgraph(self):
        nodes = [
            node("Tanh", "x", "t"),
            node("Shape", "t", "batch", end=1),
            node("Concat", "batch rest", "shape", axis=0),
            node("Reshape", "t shape", "pairs"),
            node("Softmax", "pairs"),
        ]
        model = make_model(nodes, {"x": noise(1, 1)}, {"rest": ints(-1, 2)}, shapes=OPEN)
        self.assert_one_subgraph(model, [(1, 4), (3, 10)])

    def test_a_shape_may_pass_through_floats_and_large_tensors(self):
        nodes = [
            node("Shape", "x", "shape"),
            node("Gather", "shape one", "length"),
            node("Cast", "length", "real", to=TensorProto.FLOAT),
            node("Range", "start real stride", "times"),
            node("Size", "times", "count"),
            node("Range", "zero length one", "positions"),
            node("ReduceMax", "positions", "last"),
            node("Cast", "last", "far", to=TensorProto.FLOAT),
            node("Mul", "far share", "part"),
            node("Ceil", "part", "rounded"),
            node("Cast", "rounded", "end", to=TensorProto.INT64),
            node("Slice", "x begin end axis", "cut"),
            node("ReduceSum", "times", "total"),
            node("Add", "cut total"),
        ]
        weights = {"zero": np.array(0), "one": np.array(1), "begin": ints(0), "axis": ints(1)}
        weights |= {"start": np.float32(0.5), "stride": np.float32(1.5), "share": np.float32(0.3)}
        model = make_model(nodes, {"x": noise(1, 1)}, weights, shapes=OPEN)
        self.assert_one_subgraph(model, [(1, 7), (2, 200)])

    def test_a_shape_may_be_scaled_by_an_initializer(self):
        nodes = [
            node("Shape", "x", "shape"),
            node("Cast", "shape", "real", to=TensorProto.FLOAT),
            node("Mul", "real factors", "scaled"),
            node("Cast", "scaled", "sizes", to=TensorProto.INT64),
            node("Resize", "x - - sizes"),
        ]
        model = make_model(nodes, {"x": noise(1, 1)}, {"factors": np.float32([1, 2])}, shapes=OPEN)
        self.assert_one_subgraph(model, [(1, 3), (2, 5)])

    def test_what_follows_a_shape_from_data_is_claimed(self):
        nodes = [
            node("Greater", "x zero", "positive"),
            node("NonZero", "positive", "places"),
            node("Transpose", "places", "tuples"),
            node("GatherND", "x tuples", "kept"),
            node("Shape", "kept", "count"),
            node("Concat", "count one", "column", axis=0),
            node("Reshape", "kept column", "rows"),
            node("MatMul", "rows w"),
        ]
        weights = {"zero": np.float32(0), "one": ints(1), "w": noise(1, 8)}
        model = make_model(nodes, {"x": noise(4, 5)}, weights)
        for x in (noise(4, 5), -np.ones((4, 5), "f4")):
            self.assert_matches_as_exported(model, {"x": x}, claimed=False)
        words = ("--backend", "hpu", "--output", self.folder / "net")
        report = self.succeed("optimize", model, {"x": x}, *words)
        self.assertRegex(report, r"covers .*onnx.Reshape, _npi_matmul")
        self.assertEqual(report.count("left out"), 1)

    def test_a_branch_on_a_shape_is_taken_in_the_trace(self):
        squeezes = body([node("Squeeze", "t one", "a")], outputs="a")
        stays = body([node("Identity", "t", "b")], outputs="b")
        nodes = [
            node("Relu", "x", "t"),
            node("Shape", "t", "length", start=1),
            node("Equal", "length one", "is_single"),
            node("If", "is_single", "chosen", then_branch=squeezes, else_branch=stays),
            node("Exp", "chosen"),
        ]
        model = make_model(nodes, {"x": noise(1, 1)}, {"one": ints(1)}, shapes=OPEN)
        for shape in ((3, 1), (3, 2)):
            self.assert_matches(model, {"x": noise(*shape)})

    def test_a_branch_on_data_runs_its_graphs_on_the_backend(self):
        product = body([node("MatMul", "x w", "a")], outputs="a")
        own = body([node("Mul", "x inner", "b")], outputs="b", weights={"inner": noise(2, 3)})
        nodes = [node("If", "c", "chosen", then_branch=product, else_branch=own)]
        feeds = {"x": noise(2, 3), "c": np.array(True)}
        model = make_model([*nodes, node("Tanh", "chosen")], feeds, {"w": noise(3, 5)})
        for condition in (True, False):
            self.assert_matches_as_exported(model, feeds | {"c": np.array(condition)})

    def test_a_branch_that_is_not_taken_need_not_fit(self):
        unfit = body([node("MatMul", "x x", "a")], outputs="a")
        fit = body([node("Neg", "x", "b")], outputs="b")
        feeds = {"x": noise(2, 3), "c": np.array(False)}
        nodes = [node("If", "c", then_branch=unfit, else_branch=fit)]
        model = make_model(nodes, feeds, shapes=OPEN)
        self.assert_matches(model, feeds, claimed=False, expected=[-feeds["x"]])
        self.assert_refused(model, feeds | {"c": np.array(True)}, "_npi_matmul")

    def test_a_loop_grows_its_state_and_stops_by_its_condition(self):
        step = body(
            [
                node("MatMul", "state w", "product"),
                node("Concat", "state product", "grown", axis=0),
                node("ReduceSum", "product", "total", keepdims=0),
                node("Less", "step limit", "goes_on"),
            ],
            STEP | {"state": noise(1, 4)},
            "goes_on grown total",
        )
        feeds = {"x": noise(1, 4), "count": np.array(9), "limit": np.array(2), "c": np.array(True)}
        nodes = [node("Loop", "count c x", "last totals", body=step), node("Tanh", "last")]
        model = make_model(nodes, feeds, {"w": noise(4, 4)}, "y totals")
        for count in (9, 2):
            self.assert_matches_as_exported(model, feeds | {"count": np.array(count)})
        expected = [np.tanh(feeds["x"]), np.zeros(0, "f4")]
        self.assert_matches(model, feeds | {"c": np.array(False)}, expected=expected)

    def test_a_loop_slices_by_its_step_inside_another(self):
        inner = body(
            [node("Identity", "inner_going", "again"), node("Add", "sum row", "more")],
            {"inner_step": np.array(0), "inner_going": np.array(True), "sum": noise(1, 3)},
            "again more",
        )
        outer = body(
            [
                node("Unsqueeze", "step zero", "first"),
                node("Add", "first one", "last"),
                node("Slice", "x first last", "row"),
                node("Loop", "step - row", "multiple", body=inner),
                node("Identity", "going", "goes_on"),
            ],
            STEP,
            "goes_on multiple",
        )
        nodes = [node("Loop", "count -", body=outer)]
        feeds = {"x": noise(4, 3)}
        model = make_model(nodes, feeds, {"zero": ints(0), "one": ints(1), "count": np.array(4)})
        expected = [(feeds["x"] * np.arange(1, 5, dtype="f4")[:, None])[:, None]]
        self.assert_matches(model, feeds, claimed=False, expected=expected)

    def test_a_scan_follows_its_axes_and_directions(self):
        step = body(
            [node("Mul", "a b", "product"), node("Add", "sum product", "more")],
            {"sum": noise(3), "a": noise(3), "b": noise(3)},
            "more product",
        )
        settings = {"scan_input_axes": [1, 0], "scan_input_directions": [1, 0]}
        settings |= {"scan_output_axes": [-1], "scan_output_directions": [1]}
        nodes = [node("Scan", "start x z", "y all", body=step, num_scan_inputs=2, **settings)]
        feeds = {"start": noise(3), "x": noise(3, 5), "z": noise(5, 3)}
        model = make_model(nodes, feeds, outputs="y all", shapes={"z": ["length", 3]})
        self.assert_matches_as_exported(model, feeds)
        self.assert_refused(model, feeds | {"z": noise(6, 3)}, "an index is outside")
        feeds |= {"x": noise(3, 0), "z": noise(0, 3)}
        expected = [feeds["start"], feeds["x"]]
        self.assert_matches(
            make_model(nodes, feeds, outputs="y all"), feeds, expected=expected, claimed=False
        )

    def test_sequences_are_taken_apart(self):
        nodes = [
            node("SplitToSequence", "x two", "chunks", axis=1),
            node("SequenceAt", "chunks one", "second"),
            node("SplitToSequence", "x sizes", "parts", axis=1),
            node("SequenceInsert", "parts second one", "more"),
            node("SequenceErase", "more", "fewer"),
            node("ConcatFromSequence", "fewer", axis=1),
        ]
        weights = {"one": np.array(1), "two": np.array(2), "sizes": ints(1, 3, 1)}
        feeds = {"x": noise(2, 5)}
        self.assert_matches(make_model(nodes, feeds, weights), feeds)
        last = make_model(nodes, feeds, weights | {"one": np.array(-1)}, "second")
        self.assert_matches(last, feeds)
        beyond = make_model(nodes, feeds, weights | {"one": np.array(3)}, "second")
        self.assert_refused(beyond, feeds, "there is no position 3 among 3")

    def test_functions_pass_on_their_attributes_and_defaults(self):
        def referring(part, key, argument):
            part.attribute.add(name=key, ref_attr_name=argument, type=AttributeProto.FLOAT)
            return part

        sets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
        leak = [referring(node("LeakyRelu", "x"), "alpha", "slope")]
        twice = [
            referring(node("Leak", "x", "once", domain="local"), "slope", "first"),
            node("Leak", "once", domain="local"),
        ]
        usual = [helper.make_attribute("slope", 0.5)]
        functions = [
            helper.make_function("local", "Leak", ["x"], ["y"], leak, sets, attribute_protos=usual),
            helper.make_function("local", "Twice", ["x"], ["y"], twice, sets, ["first"]),
        ]
        feeds = {"x": noise(9)}
        nodes = [node("Twice", "x", domain="local", first=0.25)]
        expected = [np.where(feeds["x"] < 0, feeds["x"] / 8, feeds["x"])]
        self.assert_matches(make_model(nodes, feeds, functions=functions), feeds, expected=expected)

    def test_nodes_may_come_in_any_order_and_dead_ones_may_be_unknown(self):
        nodes = [node("Neg", "t"), node("Unheard", "x", "unused"), node("Exp", "x", "t")]
        feeds = {"x": noise(3)}
        self.assert_matches(make_model(nodes, feeds), feeds, expected=[-np.exp(feeds["x"])])

    def test_attention_that_clears_nan_is_fused_and_keeps_the_nan_of_values(self):
        nodes = [
            node("MatMul", "q k", "scores"),
            node("Add", "scores bias", "masked"),
            node("Softmax", "masked", "weights"),
            node("IsNaN", "weights", "is_nan"),
            node("Where", "is_nan zero weights", "cleared"),
            node("MatMul", "cleared v"),
        ]
        feeds = {"q": noise(1, 2, 20, 8), "k": noise(1, 2, 8, 9), "v": noise(1, 2, 9, 8)}
        feeds["bias"] = np.zeros((20, 9), "f4")
        feeds["bias"][3] = feeds["bias"][:, 2] = -np.inf
        feeds["q"][0, 0, 5, 0] = feeds["v"][0, 1, 4, 6] = np.nan
        model = make_model(nodes, feeds, {"zero": np.float32(0)})
        self.assert_matches(model, feeds)
        words = ("--backend", "hpu", "--output", self.folder / "net")
        self.assertIn("fused attention", self.succeed("optimize", model, feeds, *words))


if __name__ == "__main__":
    unittest.main()
