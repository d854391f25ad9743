"""The files that MXNet quantizes give its answers, and their exports run in it or are refused."""

import unittest

from quantized_models import MODELS, answer, quantize, sample, seeded_arrays, sums_are_exact

# isort: split
import mxnet as mx
import numpy as np
from harness import PARTON, SHARED, OracleTest, run
from mxnet.contrib.quantization import quantize_net_v2
from mxnet.gluon.model_zoo import vision

MOBILENET = SHARED / "odd-files/gluoncv-mobilenet-int8"
BACKENDS = ([], ["--backend", "hpu"])
# A code that is very near a tie may fall the other way, and later layers spread the difference.
AFTER_A_TIE = 0.04
needs_vnni = unittest.skipUnless(sums_are_exact(), "MXNet's sums saturate on this processor")


class QuantizedTest(OracleTest):
    def setUp(self):
        super().setUp()
        self.prefix = self.folder / "net"

    def answer_of(self, prefix, data):
        try:
            return answer(prefix, data)
        except mx.MXNetError as error:
            if "primitive descriptor for a reorder" not in str(error):
                raise
            self.skipTest("MXNet's quantized LSTM fails on this processor")

    def errors_on(self, data):
        """For each backend, the distance from MXNet's answer over that answer's length."""
        expected = self.answer_of(self.prefix, data)
        results = (self.run_in_parton(self.prefix, {"data": data}, *b)[0][0] for b in BACKENDS)
        return [np.linalg.norm(y - expected) / np.linalg.norm(expected) for y in results]

    @needs_vnni
    def test_small_models_have_mxnets_codes(self):
        for name, model in MODELS.items():
            with self.subTest(name):
                quantize(model, self.prefix, seed=2)
                errors = [self.errors_on(sample(model, seed)) for seed in (3, 4, 5)]
                self.assertLess(np.median(errors, axis=0).max(), 1e-5)
                self.assertLess(np.max(errors), AFTER_A_TIE)

    @needs_vnni
    def test_networks_from_quantize_net(self):
        data = np.random.default_rng(0).normal(size=(2, 3, 64, 64)).astype("f4")
        for name, options in [
            ("resnet18_v1", {"calib_mode": "naive"}),
            ("resnet18_v2", {"calib_mode": "naive", "quantize_mode": "full"}),
            ("mobilenetv2_0.25", {"calib_mode": "naive"}),
            ("mobilenet0.25", {"calib_mode": "none"}),
        ]:
            with self.subTest(name):
                mx.random.seed(1)
                net = vision.get_model(name, classes=20)
                net.initialize(mx.init.MSRAPrelu("in"))
                samples = mx.io.NDArrayIter(data, batch_size=2)
                quantized = quantize_net_v2(net, calib_data=samples, **options)
                quantized.hybridize()
                quantized(mx.nd.array(data))
                quantized.export(str(self.prefix))
                self.assertLess(max(self.errors_on(data)), AFTER_A_TIE)

    @unittest.skipUnless(SHARED.exists(), "../shared is missing")
    def test_gluoncvs_mobilenet_runs(self):
        shape = ("--input", "data=1x3x64x64")
        text = run(PARTON, "inspect", MOBILENET, *shape)
        self.assertIn("mobilenet0_dense0_fwd_output  float32 (1, 1000)", text)
        self.assertRegex(text, r"sg_mkldnn_conv_bn_relu_26 .* 1 x _mkldnn_convolution")
        self.assertIn("(1, 1000)", run(PARTON, "run", MOBILENET, *shape, "--params", "random"))

    @needs_vnni
    @unittest.skipUnless(SHARED.exists(), "../shared is missing")
    def test_gluoncvs_mobilenet_gives_mxnets_answers(self):
        graph = mx.sym.load(f"{MOBILENET}-symbol.json")
        data = 8 * np.random.default_rng(0).normal(size=(1, 3, 64, 64)).astype("f4")
        mx.model.save_checkpoint(str(self.prefix), 0, graph, *seeded_arrays(graph, data.shape, 0))
        self.assertLess(max(self.errors_on(data)), AFTER_A_TIE)

    def export(self, name, *options):
        """Checks that Parton runs the export as it does the source, and returns the input."""
        quantize(MODELS[name], self.prefix)
        data = sample(MODELS[name], 1)
        expected, _ = self.run_in_parton(self.prefix, {"data": data})
        files = ("--input", f"data={self.folder}/data.npy", "--output", self.folder / "again")
        run(PARTON, "optimize", self.prefix, *files, "--backend", "hpu", *options)
        self.assert_close(self.run_in_parton(self.folder / "again", {"data": data})[0], expected)
        return data

    def test_mxnet_runs_the_export_of_its_own_operators(self):
        for name, *options in (["unfused"], ["unfused_merging"], ["recurrent", "--flatten"]):
            with self.subTest(name):
                data = self.export(name, *options)
                expected = self.answer_of(self.prefix, data)
                self.assert_close([answer(self.folder / "again", data)], [expected])

    def test_mxnet_refuses_the_export_of_fused_nodes(self):
        for options in ([], ["--flatten"]):
            data = self.export("residual", *options)
            with self.assertRaisesRegex(mx.MXNetError, r"_mkldnn_\w+ is not registered"):
                answer(self.folder / "again", data)


if __name__ == "__main__":
    unittest.main()
