"""Kinds of model and file that MXNet's users have, built here with MXNet itself."""

import json
import unittest

import mxnet as mx
import numpy as np
from harness import PARTON, OracleTest, run, run_in_mxnet
from mxnet.gluon.data.vision import transforms


def single_shot_detector():
    """A training graph, as MXNet's SSD example saves in its checkpoints."""
    sym, classes, anchors_per_pixel = mx.sym, 3, 3
    features = sym.relu(
        sym.Convolution(sym.var("data"), kernel=(3, 3), stride=(2, 2), num_filter=8)
    )

    def predict(count):
        head = sym.Convolution(
            features, kernel=(3, 3), pad=(1, 1), num_filter=count * anchors_per_pixel
        )
        return sym.flatten(sym.transpose(head, (0, 2, 3, 1)))

    anchors = sym.contrib.MultiBoxPrior(features, sizes=(0.3, 0.5), ratios=(1, 2))
    offsets = predict(4)
    scores = sym.transpose(sym.reshape(predict(classes), (0, -1, classes)), (0, 2, 1))
    wanted_offsets, mask, wanted_classes = sym.contrib.MultiBoxTarget(
        anchors, sym.var("label"), scores, negative_mining_ratio=3, minimum_negative_samples=0
    )
    probabilities = sym.SoftmaxOutput(
        scores, wanted_classes, multi_output=True, use_ignore=True, name="cls_prob"
    )
    error = sym.MakeLoss(sym.smooth_l1(mask * (offsets - wanted_offsets), scalar=1))
    found = sym.contrib.MultiBoxDetection(probabilities, offsets, anchors, name="detection")
    return sym.Group([probabilities, error, sym.MakeLoss(wanted_classes), sym.MakeLoss(found)])


def gaussian_process():
    """The likelihood and the forecast that GluonTS's forecasters compute."""
    sym, la = mx.sym, mx.sym.linalg
    features = sym.FullyConnected(sym.var("data"), num_hidden=4, flatten=False)
    noise = la.makediag(sym.ones_like(sym.sum(features, axis=-1)))
    factor = la.potrf(la.syrk(features) + noise)
    whitened = la.trsm(factor, sym.var("target"))
    likelihood = la.sumlogdiag(factor) + 0.5 * sym.sum(sym.square(whitened), axis=(1, 2))
    return sym.Group([likelihood, la.gemm2(la.potri(factor), features), la.trmm(factor, whitened)])


class OldModelsTest(OracleTest):
    def setUp(self):
        super().setUp()
        self.prefix = self.folder / "net"
        self.numbers = np.random.default_rng(0)

    def normal(self, *shape):
        return self.numbers.normal(size=shape).astype("f4")

    def save(self, symbol, inputs):
        shapes = symbol.infer_shape(**{name: a.shape for name, a in inputs.items()})[0]
        named = zip(symbol.list_arguments(), shapes, strict=True)
        weights = {
            name: mx.nd.array(self.normal(*s) * 0.2) for name, s in named if name not in inputs
        }
        mx.model.save_checkpoint(str(self.prefix), 0, symbol, weights, {})

    def check(self, inputs):
        expected = run_in_mxnet(self.prefix, inputs)
        for backend in ([], ["--backend", "hpu"]):
            self.assert_close(self.run_in_parton(self.prefix, inputs, *backend)[0], expected)
        return expected

    def test_a_detectors_training_checkpoint(self):
        boxes = [
            [[0, 0.1, 0.1, 0.5, 0.4], [1, 0.4, 0.5, 0.9, 0.9]],
            [[1, 0.2, 0.2, 0.7, 0.8], [-1] * 5],
        ]
        inputs = {"data": self.normal(2, 3, 13, 13), "label": np.array(boxes, "f4")}
        self.save(single_shot_detector(), inputs)
        expected = self.check(inputs)
        self.assertEqual(set(expected[2].ravel()), {-1, 0, 1, 2})
        found, _ = self.run_in_parton(self.prefix, inputs, "--output-node", "detection")
        self.assert_close(found, expected[3:])

    def test_a_gaussian_process(self):
        inputs = {"data": self.normal(2, 40, 3), "target": self.normal(2, 40, 1)}
        self.save(gaussian_process(), inputs)
        self.check(inputs)

    def test_gluons_transforms(self):
        photo = self.numbers.integers(0, 256, (2, 97, 131, 3), dtype="u1")
        net = mx.gluon.nn.HybridSequential()
        net.add(
            transforms.Resize(64, keep_ratio=True), transforms.CropResize(5, 3, 60, 50, (33, 72), 1)
        )
        net.add(transforms.ToTensor(), transforms.Normalize((0.4, 0.5, 0.6), 0.25))
        self.save(net(mx.sym.var("data", dtype="uint8")), {"data": photo})
        expected = [net(mx.nd.array(photo, dtype="u1")).asnumpy()]
        self.assert_close(self.run_in_parton(self.prefix, {"data": photo})[0], expected)

    def test_resizing_bytes_is_exact_for_the_usual_methods_and_within_one_for_the_rest(self):
        photo = self.numbers.integers(0, 256, (60, 90, 3), dtype="u1")
        sizes = [(224, 224), (45, 30), (30, 20), (41, 17), (100, 31), (1, 1), (90, 60), (180, 120)]
        data = mx.sym.var("data", dtype="uint8")
        for interp, allowed in enumerate((0, 0, 1, 1, 1)):
            outputs = [mx.sym.image.resize(data, size=size, interp=interp) for size in sizes]
            self.save(mx.sym.Group(outputs), {"data": photo})
            actual, _ = self.run_in_parton(self.prefix, {"data": photo})
            for size, image in zip(sizes, actual, strict=True):
                expected = mx.nd.image.resize(mx.nd.array(photo, dtype="u1"), size, interp=interp)
                with self.subTest(interp=interp, size=size):
                    self.assertLessEqual(
                        np.abs(image - expected.asnumpy().astype(int)).max(), allowed
                    )

    def test_stray_attributes_are_ignored_only_where_mxnet_ignores_them(self):
        data = mx.sym.var("data")
        inputs = {"data": self.normal(2, 3)}
        self.save(
            mx.sym.Flatten(
                mx.sym.relu(data, inplace=True) + mx.sym.ones_like(data, name="one", ctx="cpu"),
                axis=1,
            ),
            inputs,
        )
        self.check(inputs)
        for strict in (mx.sym.softmax(data), mx.sym.BilinearSampler(data, mx.sym.var("grid"))):
            graph = json.loads(strict.tojson())
            graph["nodes"][-1]["attrs"] = {"inplace": "True"}
            self.assertRaises(mx.MXNetError, mx.sym.load_json, json.dumps(graph))
            (self.folder / "bad.json").write_text(json.dumps(graph))
            self.assertIn(
                "unknown attribute 'inplace'",
                run(PARTON, "inspect", self.folder / "bad.json", status=1),
            )

    def test_numpy_and_plain_mxnet_open_what_parton_writes(self):
        data = mx.sym.var("data").as_np_ndarray()
        with mx.np_shape():
            outputs = [
                data.sum(),
                data[:0],
                mx.sym.amp_cast(data.as_nd_ndarray(), "bfloat16").as_np_ndarray(),
            ]
            mx.sym.Group(outputs).save(f"{self.prefix}-symbol.json")
        inputs = {"data": np.array([1.5, -2], "f4")}
        arrays, _ = self.run_in_parton(self.prefix, inputs)
        self.assert_close(arrays, [np.array(-0.5, "f4"), np.zeros(0, "f4"), inputs["data"]])
        run(
            PARTON,
            "run",
            self.prefix,
            f"--input=data={self.folder}/data.npy",
            f"--output={self.prefix}.params",
        )
        self.assertEqual(mx.nd.load(f"{self.prefix}.params")["output0"].asscalar(), -0.5)


if __name__ == "__main__":
    unittest.main()
