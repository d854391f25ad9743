"""Published models from ../shared give MXNet's outputs on every backend."""

import os
import runpy
import shlex
import sys
import unittest
from pathlib import Path

import numpy as np
from harness import BUILD, PARTON, SHARED, OracleTest, run, run_in_mxnet

CHECK = [sys.executable, SHARED / "check_models.py"]
# PoCL takes minutes to build the kernels of all the models, which an empty list stands for.
ON_OPENCL = () if "PARTON_ALL_MODELS" in os.environ else ("gluon-encoder", "gluon-resnet18-v1")


@unittest.skipUnless(SHARED.exists(), "../shared is missing")
class ReferenceModelsTest(OracleTest):
    def check_all(self, *backends, models=()):
        for backend in backends:
            if not (BUILD / f"backends/{backend}.so").exists():
                self.skipTest(f"{backend} is not built")
        if "opencl" in backends and "opencl:0" not in run(PARTON, "backends"):
            self.skipTest("there is no OpenCL device")
        chain = (word for name in backends for word in ("--backend", name))
        text = run(*CHECK, PARTON, *models, *chain)
        self.assertRegex(text, r"\b(\d+) of \1 models match")

    def test_default_kernels(self):
        self.check_all()

    def test_hpu(self):
        self.check_all("hpu")

    def test_onednn(self):
        self.check_all("onednn")

    def test_onednn_then_hpu(self):
        self.check_all("onednn", "hpu")

    def test_opencl(self):
        self.check_all("opencl", models=ON_OPENCL)

    def test_opencl_then_hpu(self):
        self.check_all("opencl", "hpu", models=ON_OPENCL)

    def test_the_example_backend_runs_a_resnet_and_an_encoder_whole(self):
        plugin = BUILD / "examples/plain.so"
        if not plugin.exists():
            self.skipTest("the examples are not built")
        mismatch = runpy.run_path(str(SHARED / "check_models.py"))["mismatch"]
        lines = map(shlex.split, run(*CHECK, "--unpack", self.folder).splitlines())
        models = {Path(words[0]).parent.name: words for words in lines}
        for name in ("gluon-resnet18-v1", "gluon-encoder"):
            with self.subTest(name):
                on_plain = [*models[name], "--library", plugin, "--backend", "plain"]
                report = run(PARTON, "optimize", *on_plain, "--output", self.folder / "whole")
                self.assertRegex(report, r"claimed (\d+) of \1 nodes in 1 subgraph")
                outputs = self.folder / "plain.npz"
                run(PARTON, "run", *on_plain, "--option", "strict=1", "--output", outputs)
                self.assertIsNone(mismatch(SHARED / "models" / name, outputs))

    def test_hpu_claims_the_arithmetic_and_mxnet_runs_the_export(self):
        mismatch = runpy.run_path(str(SHARED / "check_models.py"))["mismatch"]
        for line in run(*CHECK, "--unpack", self.folder).splitlines():
            model, *inputs = shlex.split(line)
            with self.subTest(model):
                prefix = self.folder / "fast"
                report = run(
                    PARTON, "optimize", model, *inputs, "--backend", "hpu", "--output", prefix
                )
                share = float(report.split("% of the arithmetic")[0].split()[-1])
                self.assertGreater(share, 90)
                arrays = {
                    name: np.load(file) for name, file in (text.split("=") for text in inputs[1::2])
                }
                outputs = {f"output{i}": a for i, a in enumerate(run_in_mxnet(prefix, arrays))}
                np.savez(self.folder / "mxnet.npz", **outputs)
                case = SHARED / "models" / Path(model).parent.name
                self.assertIsNone(mismatch(case, self.folder / "mxnet.npz"))


if __name__ == "__main__":
    unittest.main()
