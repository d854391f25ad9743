"""ONNX files as they are stored, good and bad, and in each subcommand."""

import json
import os
import unittest

import numpy as np
import onnx
from harness import OnnxTest, in_onnxruntime, make_graph, make_model, node, noise
from onnx import TensorProto, helper, numpy_helper

FEEDS = {"x": noise(2, 40)}
LAYER = [node("MatMul", "x w", "product"), node("Relu", "product", "scores")]


def dense_model():
    return make_model(LAYER, FEEDS, {"w": noise(40, 64)}, "scores", {"x": ["batch", 40]})


class StorageTest(OnnxTest):
    def with_location(self, location, **entries):
        """Its weights are in inner/weights.bin, whatever the model says."""
        model = dense_model()
        (self.folder / "inner").mkdir(exist_ok=True)
        tensor = model.graph.initializer[0]
        (self.folder / "inner/weights.bin").write_bytes(b"x" + tensor.raw_data)
        expected = in_onnxruntime(model, FEEDS)
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in ({"location": location, "offset": 1} | entries).items():
            tensor.external_data.add(key=key, value=str(value))
        (self.folder / "inner/model.onnx").write_bytes(model.SerializeToString())
        return self.folder / "inner/model.onnx", expected

    def test_weights_are_read_at_every_alignment(self):
        for length in range(4):
            model = dense_model()
            model.producer_name = "p" * (length + 1)
            self.assert_matches(model, FEEDS)

    def test_tensors_may_be_listed_as_numbers_or_be_sparse(self):
        values = {"float32": 1.5, "float64": 0.1, "float16": -2.5, "int8": -3, "uint8": 200}
        values |= {"int32": -(2**31), "int64": 2**60 + 1, "bool": True}
        arrays = {name: np.full((2, 40), value, name) for name, value in values.items()}
        model = make_model([], {}, outputs=" ".join([*arrays, "sparse"]))
        for name, array in arrays.items():
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.initializer.append(helper.make_tensor(name, code, array.shape, array))
        parts = (np.float32([4, 5]), "sparse"), (np.array([[0, 2], [1, 0]]), "at")
        tensors = (numpy_helper.from_array(*part) for part in parts)
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*tensors, [2, 3]))
        expected = [*arrays.values(), np.float32([[0, 0, 4], [5, 0, 0]])]
        self.assert_same(self.in_parton(model, {}), expected, 0)

    def test_external_data_is_read_from_the_models_folder(self):
        file, expected = self.with_location("weights.bin")
        self.assert_matches(file, FEEDS, expected=expected)
        (self.folder / "snapshot").mkdir()  # As a model hub's cache links them.
        for name in ("model.onnx", "weights.bin"):
            (self.folder / "snapshot" / name).symlink_to(f"../inner/{name}")
        self.assert_matches(self.folder / "snapshot/model.onnx", FEEDS, expected=expected)

    def test_external_data_from_elsewhere_is_refused(self):
        self.with_location("weights.bin")
        (self.folder / "outer.bin").write_bytes(bytes(20000))
        (self.folder / "inner/link.bin").symlink_to("../outer.bin")
        os.mkfifo(self.folder / "inner/pipe")
        for location, entries, phrase in [
            ("../outer.bin", {}, "outside the model's folder"),
            (self.folder / "outer.bin", {}, "outside the model's folder"),
            ("link.bin", {}, "outside the model's folder"),
            ("pipe", {}, "no regular file"),
            ("absent.bin", {}, "'absent.bin': it is not beside the model"),
            ("weights.bin", {"offset": 2}, "cut short"),
            ("weights.bin", {"offset": -1}, "offset"),
            ("weights.bin", {"length": 8}, "must have 10240"),
        ]:
            with self.subTest(location):
                self.assert_refused(self.with_location(location, **entries)[0], FEEDS, phrase)


class RefusalTest(OnnxTest):
    def test_one_error_lists_all_that_is_not_supported(self):
        nodes = [
            node("Unheard", "x", "a"),
            node("Unheard", "a", "b"),
            node("Own", "b", "c", domain="com.example"),
            node("Relu", "c", "d", gain=2.0),
            node("Pad", "d pads", "e", mode="spiral"),
            node("Cast", "e", "f", to=TensorProto.UINT16),
            node("Add", "f words"),
        ]
        feeds = FEEDS | {"short": np.int16(1)}
        model = make_model(nodes, feeds, {"pads": [0, 0, 0, 0], "words": np.array(["one"])})
        self.assert_refused(
            model,
            FEEDS,
            "the operator Unheard is not supported, at 'a' and 1 more",
            "the operator com.example.Own is not supported",
            "Relu with the attribute gain is not supported",
            "Pad with mode='spiral' is not supported",
            "Cast with the type uint16 is not supported",
            "an initializer with the type string is not supported, at 'words'",
            "an input of type int16 is not supported, at 'short'",
        )

    def test_an_attribute_that_is_not_known_is_never_ignored(self):
        weights = {"w": noise(40, 40)}
        for part in (node("Gemm", "x w", broadcast=1), node("Softmax", "x", base=2.0)):
            self.assert_refused(make_model([part], FEEDS, weights), FEEDS, "with the attribute b")
        self.assert_refused(make_model(LAYER, FEEDS, weights, "scores", opset=99), FEEDS, "set 99")
        self.assert_refused(make_model([node("PRelu", "x x")], FEEDS, opset=6), FEEDS, "set 6")

    def test_an_extent_that_the_file_fixes_is_checked(self):
        self.assert_matches(dense_model(), {"x": noise(5, 40)})
        model = make_model([node("Relu", "x")], FEEDS)
        self.assert_refused(model, {"x": noise(5, 40)}, "the input 'x' must have shape (2, 40)")
        self.assert_refused(model, {}, "it needs --input for x")
        self.assert_refused(model, FEEDS | {"z": noise(1)}, "it has no input 'z'")

    def test_damaged_files_name_the_cause(self):
        whole = dense_model().SerializeToString()
        for content, phrase in [
            (b"", "it is empty"),
            (whole[:5000], "cut short"),
            (whole[: whole.rindex(b"B")], "it names no operator set"),
            (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
            (b"<!DOCTYPE html><html>", "web page"),
            (b"PK\x03\x04" + bytes(30), "it is a zip or npz archive, not an ONNX model"),
            (b"\x08\x07\x3d\0\0\0\0", "field 7 has the wrong type"),
        ]:
            with self.subTest(phrase):
                (self.folder / "bad.onnx").write_bytes(content)
                self.assert_refused(self.folder / "bad.onnx", FEEDS, "bad.onnx: ", phrase)

    def test_graphs_that_are_none(self):
        for nodes, phrase in [
            ([node("Add", "x t"), node("Relu", "y", "t")], "cycle"),
            ([node("Relu", "x"), node("Neg", "x")], "two nodes give the value 'y'"),
            ([node("Relu", "absent")], "there is no value 'absent'"),
            ([node("Relu", "x x")], "got 2 inputs"),
        ]:
            self.assert_refused(make_model(nodes, FEEDS), FEEDS, phrase)
        model = dense_model()
        model.graph.initializer[0].dims[0] = 2**40
        self.assert_refused(model, FEEDS, "a tensor has 10240 bytes")

    def test_nesting_and_size_have_limits(self):
        graph = make_graph([node("Relu", "x")], {})
        for _ in range(17):
            graph = make_graph([node("If", "x", then_branch=graph)], {})
        self.assert_refused(make_model(graph.node, FEEDS), FEEDS, "nested more than 16 deep")

        def calling(levels, calls):
            sets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
            functions = []
            for name, callee in levels:
                kind = {"domain": "local"} if callee != "Identity" else {}
                chain = [node(callee, f"v{i}", f"v{i + 1}", **kind) for i in range(calls)]
                functions.append(
                    helper.make_function("local", name, ["v0"], [f"v{calls}"], chain, sets)
                )
            return make_model([node("F0", "x", domain="local")], FEEDS, functions=functions)

        self.assert_refused(calling([("F0", "F0")], 1), FEEDS, "nested more than 16 deep")
        levels = [*((f"F{i}", f"F{i + 1}") for i in range(9)), ("F9", "Identity")]
        self.assert_refused(calling(levels, 10), FEEDS, "limit of 1000000 nodes")


class CommandTest(OnnxTest):
    def test_inspect_shows_the_files_names_and_types(self):
        text = self.succeed("inspect", dense_model(), {})
        self.assertIn("x  float32 (batch, 40)\noutputs:\n  scores\n", text)
        self.assertIn("(1 arrays, 2560 values", text)
        self.assertIn("scores  float32 (2, 64)", self.succeed("inspect", dense_model(), FEEDS))
        picture = self.succeed("inspect", dense_model(), FEEDS, "--backend", "hpu", "--dot")
        self.assertRegex(picture, r"(?s)hpu_0.*_npi_matmul")

    def test_it_is_timed_and_profiled_here_and_elsewhere(self):
        for way in ((), ("--via", "env")):
            words = ("--backend", "hpu", "--json", *way)
            report = self.succeed("bench", dense_model(), FEEDS, "--seconds", "0", *words)
            self.assertGreater(json.loads(report)["median_ms"], 0)
            self.assertIn("dense", self.succeed("profile", dense_model(), FEEDS, *words))

    def test_an_inner_value_is_an_output_and_other_weights_are_loaded(self):
        model = make_model([*LAYER, node("Unheard", "scores z")], FEEDS | {"z": noise(1)})
        weight = noise(40, 3)
        model.graph.initializer.append(numpy_helper.from_array(weight * 0, "w"))
        np.savez(self.folder / "tuned.npz", w=weight)
        words = ("--output-node", "product", "--params", self.folder / "tuned.npz")
        self.assert_same(self.in_parton(model, FEEDS, *words), [FEEDS["x"] @ weight])

    def test_names_stay_text_through_both_kinds_of_export(self):
        name, result = 'in"put\\:0/é', "out{put}<0>"
        feeds = {name: np.array([[1, 2]], "i4")}
        model = make_model([node("Neg", name, result)], feeds, outputs=result)
        model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
        for output in ("net", "net.onnx"):
            self.succeed("optimize", model, feeds, "--output", self.folder / output)
            self.assert_same(self.in_parton(self.folder / output, feeds), [-feeds[name]])
            self.assertIn(f"  {result}", self.succeed("inspect", self.folder / output, {}))
        graph = onnx.load(self.folder / "net.onnx").graph
        self.assertEqual([graph.input[0].name, graph.output[0].name], [name, result])


if __name__ == "__main__":
    unittest.main()
