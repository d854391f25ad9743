"""Small ONNX models, run by the command and by ONNX Runtime."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.set_default_logger_severity(4)
COMMAND = os.environ.get("PARTON_COMMAND") or f"{os.environ.get('PARTON_BUILD')}/tools/parton"
rng = np.random.RandomState(0)


def noise(*shape, dtype="f4"):
    return np.asarray(rng.normal(size=shape)).astype(dtype)


def node(op_type, inputs, outputs="y", **attributes):
    """Names are parted by spaces, and "-" leaves an optional one out."""
    names = [["" if name == "-" else name for name in text.split()] for text in (inputs, outputs)]
    return helper.make_node(op_type, *names, **attributes)


def port(name, example=None, shape=None):
    if example is None:
        return helper.make_empty_tensor_value_info(name)
    element_type = helper.np_dtype_to_tensor_dtype(example.dtype)
    return helper.make_tensor_value_info(name, element_type, shape or example.shape)


def make_graph(nodes, feeds, weights=None, outputs="y", shapes=None):
    """`shapes` declares some inputs with named axes, in the place of their feeds' shapes."""
    return helper.make_graph(
        nodes,
        "graph",
        [port(name, value, (shapes or {}).get(name)) for name, value in feeds.items()],
        [port(name) for name in outputs.split()],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (weights or {}).items()],
    )


def make_model(nodes, feeds, weights=None, outputs="y", shapes=None, opset=21, **fields):
    domains = {part.domain for part in nodes} - {""}
    sets = [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in domains)]
    graph = make_graph(nodes, feeds, weights, outputs, shapes)
    return helper.make_model(graph, opset_imports=sets, ir_version=10, **fields)


def in_onnxruntime(model, feeds):
    """`model` may be a file. It runs as it is written, without ONNX Runtime's rewrites."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, feeds)


class OnnxTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def command(self, subcommand, model, feeds, *words):
        """`model` may be a file."""
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, self.folder / "model.onnx")
            model = self.folder / "model.onnx"
        inputs = []
        for index, (name, value) in enumerate(feeds.items()):
            np.save(self.folder / f"{index}.npy", value)
            inputs += ["--input", f"{name}={self.folder}/{index}.npy"]
        return subprocess.run(
            [COMMAND, subcommand, model, *inputs, *words],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
            check=False,
        )

    def succeed(self, subcommand, model, feeds, *words):
        done = self.command(subcommand, model, feeds, *words)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def in_parton(self, model, feeds, *words):
        self.succeed("run", model, feeds, "--output", self.folder / "result.npz", *words)
        with np.load(self.folder / "result.npz") as result:
            return [result[f"output{index}"] for index in range(len(result.files))]

    def assert_same(self, actual, expected, tolerance=1e-5):
        """The tolerance is a share of each output's largest magnitude, or of 1."""
        self.assertEqual(
            [(y.dtype, y.shape) for y in actual], [(y.dtype, y.shape) for y in expected]
        )
        for got, want in zip(actual, expected, strict=True):
            if want.dtype.kind == "f":
                scale = np.abs(want[np.isfinite(want)]).max(initial=1)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
            else:
                np.testing.assert_array_equal(got, want)

    def assert_matches(self, model, feeds, tolerance=1e-5, claimed=True, expected=None):
        """On the default kernels and on hpu, which must take every node if `claimed` is set."""
        expected = in_onnxruntime(model, feeds) if expected is None else expected
        self.assert_same(self.in_parton(model, feeds), expected, tolerance)
        on_hpu = ["--backend", "hpu", *(["--option", "strict=true"] if claimed else [])]
        self.assert_same(self.in_parton(model, feeds, *on_hpu), expected, tolerance)

    def assert_refused(self, model, feeds, *phrases):
        done = self.command("run", model, feeds)
        self.assertEqual(done.returncode, 1, done.stdout + done.stderr)
        for phrase in phrases:
            self.assertIn(phrase, done.stderr)
