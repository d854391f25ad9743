"""A C program and a ctypes client get the same from libparton-predict as from libmxnet.so."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import unittest
import unittest.mock
from ctypes import POINTER, byref, c_bool, c_char_p, c_float, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path

os.environ["MXNET_ENGINE_TYPE"] = "NaiveEngine"  # MXPredCreateMultiThread insists.
os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"  # Fusing would rename what a monitor sees.
os.environ["PARTON_PREDICT_BACKENDS"] = "hpu strict=true"
ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "examples"))

import mxnet as mx  # noqa: E402
import numpy as np  # noqa: E402
import predict_client as client  # noqa: E402
from harness import BUILD, FIXTURES, SHARED, OracleTest, run  # noqa: E402

MXNET = Path(mx.libinfo.find_lib_path()[0])
MXNET_HEADER = MXNET.parent / "include/mxnet/c_predict_api.h"
OURS = BUILD / "src/predict/libparton-predict.so"
LIBRARIES = [client.Library(str(file)) for file in (OURS, MXNET)]
RANDOM = np.random.default_rng(0)
MONITOR = ctypes.CFUNCTYPE(None, c_char_p, c_void_p, c_void_p)


def noise(*shape):
    return RANDOM.standard_normal(shape).astype("f4")


def classifier():
    """As MXNet's Module saves it, with a label."""
    x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    x = mx.sym.Activation(mx.sym.BatchNorm(x, name="bn"), act_type="relu", name="relu")
    x = mx.sym.Pooling(x, global_pool=True, pool_type="avg", name="pool")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(x, num_hidden=5, name="fc"), name="softmax")


def recurrent():
    """Its first state is neither an input with a shape nor a parameter."""
    data, weights, state = map(mx.sym.var, ("data", "weights", "state"))
    return mx.sym.RNN(
        data, weights, state, state_size=4, num_layers=1, mode="gru", state_outputs=True, name="gru"
    )


class PredictTest(OracleTest):
    def files(self, symbol, shapes, without=("softmax_label", "state")):
        arguments, _, states = symbol.infer_shape(**shapes)
        arrays = {
            f"arg:{name}": mx.nd.array(noise(*shape))
            for name, shape in zip(symbol.list_arguments(), arguments, strict=True)
            if name not in (*shapes, *without)
        }
        for name, shape in zip(symbol.list_auxiliary_states(), states, strict=True):
            arrays[f"aux:{name}"] = mx.nd.array(1 + np.abs(noise(*shape)))
        mx.nd.save(str(self.folder / "params"), arrays)
        return symbol.tojson().encode(), (self.folder / "params").read_bytes()

    def check_both(self, work):
        ours, theirs = map(work, LIBRARIES)
        self.assert_close(ours, theirs)

    def test_the_headers_declare_the_same_functions(self):
        ours = ROOT / "include/parton/c_predict_api.h"
        exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", OURS).split()
        declared = re.findall(r"PARTON_API [\w *]+ (MX\w+)\(", ours.read_text())
        self.assertCountEqual(exported, declared)
        promised = re.findall(r"MXNET_DLL [\w *]+ (MX\w+)\(", MXNET_HEADER.read_text())
        self.assertEqual(len(promised), 17)
        self.assertLessEqual(set(promised), set(declared))
        # C refuses two declarations of a function that differ.
        headers = ours, MXNET_HEADER, MXNET_HEADER.with_name("c_api.h")
        included = [word for header in headers for word in ("-include", header)]
        run("cc", "-std=c11", "-fsyntax-only", "-I", ROOT / "include", *included, "-xc", os.devnull)

    def test_a_binary_that_was_built_against_mxnet_runs_unchanged(self):
        (self.folder / "parton").mkdir()
        (self.folder / "parton/c_predict_api.h").symlink_to(MXNET_HEADER)
        program = self.folder / "predict"
        flags = "-I", self.folder, "-include", "stdbool.h", "-L", MXNET.parent, "-lmxnet"
        run("cc", ROOT / "examples/predict.c", "-o", program, *flags)
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", self.folder / "root")
        installed = next(self.folder.glob("root/**/libparton-predict.so"))
        (installed.parent / "libmxnet.so").symlink_to(installed.name)

        def scores(folder, model, params, data):
            command = map(str, (program, model, params, "data", *data.shape))
            environment = {"LD_LIBRARY_PATH": str(folder)}
            done = subprocess.run(
                list(command), input=data.tobytes(), capture_output=True, env=environment
            )
            self.assertEqual(done.returncode, 0, done.stderr)
            return [np.array(done.stdout.split(), "f4")]

        net = FIXTURES / "mxnet/net-symbol.json", FIXTURES / "mxnet/net-0000.params"
        data = noise(3, 2, 4, 4)
        self.assert_close(scores(installed.parent, *net, data), scores(MXNET.parent, *net, data))
        # MXNet cannot read this one, and PyTorch gave its scores.
        data, _, expected = list(np.load(FIXTURES / "onnx/resnet.npz").values())[:3]
        onnx = FIXTURES / "onnx/resnet.onnx"
        shutil.copy(onnx, self.folder / "twice")
        for params in (os.devnull, self.folder / "twice"):
            self.assert_close(scores(installed.parent, onnx, params, data), [expected.ravel()])

    def test_a_label_may_be_declared_set_or_left_out(self):
        model = self.files(classifier(), {"data": (2, 3, 6, 6)})
        data, label = noise(2, 3, 6, 6), np.array([1, 4], "f4")
        for declared in ({}, {"softmax_label": (2,)}, {"unheard_of": (1,)}):
            for given in ({}, {"softmax_label": label}):
                shapes, inputs = {"data": data.shape} | declared, {"data": data} | given
                self.check_both(lambda lib, s=shapes, i=inputs: lib.create(*model, s).run(i))

    def test_reshaping_leaves_both_handles_usable(self):
        model = self.files(classifier(), {"data": (2, 3, 6, 6)})
        small, large = noise(2, 3, 6, 6), noise(5, 3, 9, 7)

        def work(library):
            first = library.create(*model, {"data": large.shape})
            second = first.reshaped({"data": small.shape, "softmax_label": (2,)})
            results = second.run({"data": small}) + first.run({"data": large})
            del first
            return results + second.run({"data": -small})

        self.check_both(work)

    def test_a_state_gets_its_shape_from_the_graph_and_keeps_its_value(self):
        model = self.files(recurrent(), {"data": (3, 2, 5)})
        data, state = noise(3, 2, 5), noise(1, 2, 4)

        def work(library):
            net = library.create(*model, {"data": data.shape})
            return net.run({"data": data, "state": state}, 2) + net.run({"data": -data}, 2)

        self.check_both(work)

    def test_a_weight_can_be_set(self):
        model = self.files(classifier(), {"data": (2, 3, 6, 6)})
        data, weight = noise(2, 3, 6, 6), noise(5, 4)

        def work(library):
            net, other = (library.create(*model, {"data": data.shape}) for _ in range(2))
            before = net.run({"data": data})
            return before + net.run({"fc_weight": weight}) + other.run({"data": data})

        self.check_both(work)

    def test_inputs_and_outputs_keep_their_types(self):
        x = mx.sym.var("data")
        floats = mx.sym.FullyConnected(mx.sym.cast(x, "float32"), num_hidden=3, name="fc")
        symbol = mx.sym.Group([floats, mx.sym.cast(x, "int64"), mx.sym.cast(floats, "float64")])
        model = self.files(symbol, {"data": (2, 4)})
        self.enterContext(unittest.mock.patch.dict(os.environ, PARTON_PREDICT_BACKENDS="hpu"))
        for dtype in ("uint8", "int32", "float16", "float64"):
            data = RANDOM.integers(0, 200, (2, 4)).astype(dtype)

            def work(library, data=data):
                net = library.create(*model, {"data": data.shape}, {"data": data.dtype.name})
                return net.run({"data": data}, 3)

            self.check_both(work)

    def test_partial_outputs(self):
        for symbol, shape, names in (
            (classifier(), (2, 3, 6, 6), ["fc", "bn", "softmax", "conv"]),
            (recurrent(), (3, 2, 5), ["gru"]),
        ):
            model, params = self.files(symbol, {"data": shape}, without=["softmax_label"])
            data = noise(*shape)

            def work(library, model=model, params=params, data=data, names=names):
                handle, shapes = c_void_p(), client.shape_arguments({"data": data.shape})
                start = model, params, len(params), 1, 0, *shapes, *client.names_of(names)
                library.call("MXPredCreatePartialOut", *start, byref(handle))
                net = client.Predictor(library, handle)
                outputs = net.run({"data": data}, len(names))
                self.assertRaises(RuntimeError, net.output, len(names))
                return outputs

            self.check_both(work)

    def test_handles_for_threads_and_partial_forward(self):
        model, params = self.files(classifier(), {"data": (2, 3, 6, 6)})
        data = noise(2, 3, 6, 6)

        def work(library):
            handles, shapes = (c_void_p * 2)(), client.shape_arguments({"data": data.shape})
            library.call(
                "MXPredCreateMultiThread", model, params, len(params), 1, 0, *shapes, 2, handles
            )
            first, second = (client.Predictor(library, c_void_p(handle)) for handle in handles)
            results = first.run({"data": data})
            second.call("MXPredSetInput", b"data", (-data).tobytes(), data.size)
            step, left = 0, c_int(1)
            while left.value != 0:
                second.call("MXPredPartialForward", step, byref(left))
                step += 1
            return [*results, second.output(0)]

        self.check_both(work)

    def watch(self, library, model, data, sees_inputs):
        seen = {}

        def see(name, address, _):
            array, rank, extents = c_void_p(address), c_int(), POINTER(c_int)()
            library.call("MXNDArrayGetShapeEx", array, byref(rank), byref(extents))
            value = np.empty(extents[: rank.value], "f4")
            target = c_void_p(value.ctypes.data)
            library.call("MXNDArraySyncCopyToCPU", array, target, c_size_t(value.size))
            library.call("MXNDArrayFree", array)
            seen[name.decode()] = value

        net, callback = library.create(*model, {"data": data.shape}), MONITOR(see)
        net.call("MXPredSetMonitorCallback", callback, None, c_bool(sees_inputs))
        (seen["result"],) = net.run({"data": data})
        return seen

    def test_a_monitor_sees_the_same_values_under_the_same_names(self):
        model, data = self.files(classifier(), {"data": (2, 3, 6, 6)}), noise(2, 3, 6, 6)
        for sees_inputs in (False, True):
            ours, theirs = (self.watch(library, model, data, sees_inputs) for library in LIBRARIES)
            # MXNet numbers the inputs of a few operators, which Parton names like any other.
            theirs = {name.replace("relu_input0", "relu_data"): theirs[name] for name in theirs}
            # Only training uses these.
            names = sorted(set(theirs) - {"bn_mean", "bn_var", "softmax_label"})
            self.assertEqual(sorted(ours), names)
            self.assert_close([ours[name] for name in names], [theirs[name] for name in names])

    def test_lists_of_arrays(self):
        def read(library, content):
            handle, length, arrays = c_void_p(), c_uint32(), []
            library.call("MXNDListCreate", content, len(content), byref(handle), byref(length))
            for index in range(length.value):
                key, data, extents = c_char_p(), POINTER(c_float)(), POINTER(c_uint32)()
                rank = c_uint32()
                library.call("MXNDListGet", handle, index, *map(byref, (key, data, extents, rank)))
                arrays.append(
                    (key.value, np.ctypeslib.as_array(data, extents[: rank.value]).tolist())
                )
            library.call("MXNDListFree", handle)
            return arrays

        first, second = mx.nd.array(noise(3, 2, 2)), mx.nd.array(noise(4))
        for arrays in ({"mean_img": first, "arg:scale": second}, [first, second]):
            mx.nd.save(str(self.folder / "list"), arrays)
            ours, theirs = (read(lib, (self.folder / "list").read_bytes()) for lib in LIBRARIES)
            self.assertEqual(len(ours), 2)
            self.assertEqual(ours, theirs)

    def test_both_refuse_the_same_mistakes(self):
        model, params = self.files(classifier(), {"data": (2, 3, 6, 6)})
        shapes = {"data": (2, 3, 6, 6)}
        for library in LIBRARIES:
            net = library.create(model, params, shapes)
            for mistake in (
                lambda lib=library: lib.create(model[:-20], params, shapes),
                lambda lib=library: lib.create(model, params[:-20], shapes),
                lambda lib=library: lib.create(model, params, {"data": (2, 7, 6, 6)}),
                lambda lib=library: lib.create(model, params, {"image": (2, 3, 6, 6)}),
                lambda net=net: net.run({"image": noise(2, 3, 6, 6)}),
                lambda net=net: net.run({"data": noise(1, 3, 6, 6)}),
                lambda net=net: net.output(1),
            ):
                self.assertRaises(RuntimeError, mistake)

    @unittest.skipUnless(SHARED.exists(), "../shared is missing")
    def test_published_models(self):
        self.enterContext(unittest.mock.patch.dict(os.environ, PARTON_PREDICT_BACKENDS="hpu"))
        files = sorted(SHARED.glob("models/*/*.params"))
        self.assertTrue(files)
        for file in files:
            folder, params = file.parent, file.read_bytes()
            model = next(folder.glob("*symbol.json")).read_bytes()
            inputs = {
                key: RANDOM.uniform(given["low"], given["high"], given["shape"]).astype("f4")
                for key, given in json.loads((folder / "case.json").read_text())["inputs"].items()
            }
            shapes = {key: array.shape for key, array in inputs.items()}
            count = len(json.loads(model)["heads"])
            with self.subTest(folder.name), mx.np_shape(b"is_np_shape" in model):
                ours, theirs = (
                    library.create(model, params, shapes).run(inputs, count)
                    for library in LIBRARIES
                )
                self.assert_close(ours, theirs)


if __name__ == "__main__":
    unittest.main()
