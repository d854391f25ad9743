"""The files of ../shared/odd-files give the results that its README states."""

import unittest

import mxnet as mx
import numpy as np
from harness import PARTON, SHARED, OracleTest, run

ODD = SHARED / "odd-files"


@unittest.skipUnless(ODD.exists(), "../shared is missing")
class OddFilesTest(OracleTest):
    def check_against_mxnet(self, name, data, **labels):
        """With seeded weights, on the default kernels and on hpu."""
        graph = mx.sym.load(str(ODD / f"{name}-symbol.json"))
        executor = graph.simple_bind(mx.cpu(), "null", data=data.shape, **labels)
        arrays = executor.arg_dict | executor.aux_dict
        arrays = {key: value for key, value in arrays.items() if key not in ("data", *labels)}
        random = np.random.default_rng(0)
        for key, value in arrays.items():
            spread = 1 / np.sqrt(np.prod(value.shape[1:])) if value.ndim > 1 else 0.1
            centre = key.endswith(("gamma", "var", "scale"))
            value[:] = random.normal(centre, spread, value.shape)
        params = self.folder / "seeded.params"
        mx.nd.save(str(params), arrays)
        expected = [array.asnumpy() for array in executor.forward(data=data)]
        for backend in ([], ["--backend", "hpu"]):
            actual, _ = self.run_in_parton(ODD / name, {"data": data}, "--params", params, *backend)
            self.assert_close(actual, expected)
        sample = ["--params", params, "--input", f"data={self.folder}/data.npy", "--backend", "hpu"]
        report = run(PARTON, "optimize", ODD / name, *sample, "--output", self.folder / "fast")
        self.assertGreater(float(report.split("% of the arithmetic")[0].split()[-1]), 50)

    def test_the_detector_runs(self):
        image = np.random.default_rng(0).random((1, 256, 256, 3), "f4")
        self.check_against_mxnet("mobileface-det-yolo", image)

    def test_the_language_model_runs_without_a_label(self):
        ids = np.random.default_rng(0).integers(10000, size=(60, 1)).astype("f4")
        self.check_against_mxnet("mms-lstm-ptb", ids, softmax_label=(60, 1))
        text = run(PARTON, "inspect", ODD / "mms-lstm-ptb", "--input", "data=60x3")
        self.assertIn("softmax_output  float32 (180, 10000)", text)

    def test_the_legacy_list_holds_six_ranges(self):
        """Unnamed arrays are no parameters, so they are given names by appending a list of them."""
        content = (ODD / "legacy_ndarray.v0").read_bytes()
        self.assertEqual(content[-8:], bytes(8))
        names = b"".join((1).to_bytes(8, "little") + bytes([c]) for c in b"abcdef")
        (self.folder / "six.params").write_bytes(content[:-8] + (6).to_bytes(8, "little") + names)
        mx.sym.Group([mx.sym.var(name) * 1 for name in "abcdef"]).save(f"{self.folder}/six.json")
        outputs, _ = self.run_in_parton(self.folder / "six.json", {})
        self.assert_close(outputs, [np.arange(128, dtype="f4")] * 6)
        text = run(PARTON, "run", "x", "--input", f"x={ODD / 'legacy_ndarray.v0'}", status=1)
        self.assertIn("it holds 6 arrays, and none is named 'x'", text)

    def test_files_that_cannot_run_can_be_inspected_and_say_why(self):
        for name, shown, reason in [
            ("lightened-moon", "MoonOutput (unknown)", "unknown operators: MoonOutput"),
            ("sockeye-parabank", "Custom", "were Python code.*register_operator"),
        ]:
            self.assertIn(shown, run(PARTON, "inspect", ODD / name))
            text = run(PARTON, "run", ODD / name, "--input", "data=1x3x8x8", status=1)
            self.assertRegex(text, reason)


if __name__ == "__main__":
    unittest.main()
