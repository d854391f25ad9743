"""Stock MXNet 1.9.1 runs Parton's exports, and Parton runs what MXNet's MKLDNN backend exported."""

import json
import sys
import tempfile
import unittest
from pathlib import Path

import mxnet as mx
from harness import BUILD, PARTON, OracleTest, arrays_in, run

PARTITIONED = ("partitioned", "deduplicated", "chained")


def operators_in(prefix):
    nodes = json.loads(Path(f"{prefix}-symbol.json").read_text())["nodes"]
    return [node["op"] for node in nodes if node["op"] != "null"]


class StockMxnetTest(OracleTest):
    @classmethod
    def setUpClass(cls):
        cls.exports = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        run(BUILD / "tests/write_exports", cls.exports)

    def prefixes(self, *kinds):
        files = (file for kind in kinds for file in self.exports.glob(f"*.{kind}-symbol.json"))
        return [str(file).removesuffix("-symbol.json") for file in sorted(files)]

    def check(self, prefixes, *settings):
        run("env", *settings, sys.executable, Path(__file__).with_name("run_exports.py"), *prefixes)
        for prefix in prefixes:
            with self.subTest(prefix):
                self.assert_close(
                    arrays_in(f"{prefix}-mxnet.npz"), arrays_in(f"{prefix}-outputs.npz")
                )

    def test_every_kind_of_export_on_mxnets_own_kernels(self):
        self.assertGreater(len(self.prefixes("operator")), 200)
        for kind in PARTITIONED:
            self.assertEqual(sum("_CachedOp" in operators_in(p) for p in self.prefixes(kind)), 36)
        settings = ("MXNET_MKLDNN_ENABLED=0", "MXNET_USE_MKLDNN_RNN=0")
        self.check(self.prefixes("operator", "plain", *PARTITIONED), *settings)

    def test_models_with_no_settings(self):
        self.check(self.prefixes("plain", *PARTITIONED))

    def test_parton_runs_mkldnn_subgraphs(self):
        data = mx.nd.random.normal(shape=(1, 3, 64, 64))
        for name in ("resnet18_v1", "resnet18_v2", "mobilenetv2_0.25"):
            net = mx.gluon.model_zoo.vision.get_model(name)
            net.initialize(mx.init.Xavier(magnitude=4))
            expected = [net(data).asnumpy()]
            net.optimize_for(data, backend="MKLDNN")
            net.export(str(self.folder / name))
            self.assertIn("_sg_mkldnn_conv", (self.folder / f"{name}-symbol.json").read_text())
            for backend in ([], ["--backend", "hpu", "--option", "strict=true"]):
                outputs, _ = self.run_in_parton(
                    self.folder / name, {"data": data.asnumpy()}, *backend
                )
                self.assert_close(outputs, expected)
            files = ("--input", "data=1x3x64x64", "--output", self.folder / "fast")
            report = run(PARTON, "optimize", self.folder / name, "--backend", "hpu", *files)
            self.assertIn("100.0% of the arithmetic", report)


if __name__ == "__main__":
    unittest.main()
