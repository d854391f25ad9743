"""Published models from ../shared become ONNX files that give MXNet's outputs in ONNX Runtime."""

import runpy
import shutil
import unittest

import numpy as np
import onnx
import onnxruntime
from harness import PARTON, SHARED, OracleTest, run


@unittest.skipUnless(SHARED.exists(), "../shared is missing")
class OnnxReferencesTest(OracleTest):
    def check(self, case, checks):
        folder = self.folder / case.name
        file = str(folder / "model.onnx")
        run(PARTON, "optimize", *checks["unpack"](case, folder), "--output", file)
        onnx.checker.check_model(file, full_check=True)
        session = onnxruntime.InferenceSession(file)
        feeds = {x.name: np.load(folder / f"{x.name}.npy") for x in session.get_inputs()}
        self.assertEqual({x.shape[0] for x in session.get_inputs()}, {"batch"})

        # With the samples twice over, since the open batch must hold too.
        doubled = session.run(None, {name: np.concatenate([x, x]) for name, x in feeds.items()})
        for half in (0, 1):
            outputs = {f"output{i}": np.split(y, 2)[half] for i, y in enumerate(doubled)}
            np.savez(folder / "result.npz", **outputs)
            self.assertIsNone(checks["mismatch"](case, folder / "result.npz"))

    def test_every_model(self):
        checks = runpy.run_path(str(SHARED / "check_models.py"))
        cases = sorted(file.parent for file in SHARED.glob("models/*/case.json"))
        self.assertTrue(cases)
        for case in cases:
            with self.subTest(case.name):
                self.check(case, checks)
                shutil.rmtree(self.folder / case.name)


if __name__ == "__main__":
    unittest.main()
