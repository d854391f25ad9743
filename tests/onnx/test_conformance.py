"""The operator cases of the onnx package, on the default kernels and on hpu."""

import subprocess
import tempfile
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
from harness import COMMAND, in_onnxruntime
from onnx.backend.test.case.node import collect_testcases

TYPES = {"float32", "float64", "float16", "int8", "uint8", "int32", "int64", "bool"}
# Their expected values are those of NumPy's generator.
RANDOM = ("bernoulli", "training_dropout", "random")
# The package has corrected their expected values in its version 1.24. ONNX Runtime's serve.
AT_FAULT = (
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
)
# The operators that the manual lists as missing.
UNSUPPORTED = (
    "adagrad",
    "adam",
    "ai_onnx_ml",
    "bitcast",
    "flexattention",
    "image_decoder",
    "momentum",
    "nesterov",
    "tfidfvectorizer",
)


def has_plain_tensors(case):
    inputs, outputs = case.data_sets[0]
    return not any(word in case.name for word in RANDOM) and all(
        isinstance(value, np.ndarray | np.generic) and value.dtype.name in TYPES
        for value in (*inputs, *outputs)
    )


def is_close(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    slack = 4e-3 if want.dtype == np.float16 else 1e-5
    return np.allclose(got, want, rtol=1e-3 + slack, atol=slack, equal_nan=True)


def fault_of(case):
    inputs, outputs = case.data_sets[0]
    if case.name in AT_FAULT:
        names = (port.name for port in case.model.graph.input)
        outputs = in_onnxruntime(case.model, dict(zip(names, inputs, strict=True)))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, f"{folder}/model.onnx")
        words = [COMMAND, "run", f"{folder}/model.onnx", "--output", f"{folder}/result.npz"]
        for index, (port, value) in enumerate(zip(case.model.graph.input, inputs, strict=False)):
            np.save(f"{folder}/{index}.npy", value)
            words += ["--input", f"{port.name}={folder}/{index}.npy"]
        for backend in ([], ["--backend", "hpu"]):
            done = subprocess.run([*words, *backend], capture_output=True, text=True, check=False)
            if done.returncode != 0:
                is_known = case.name.removeprefix("test_").startswith(UNSUPPORTED)
                is_refusal = done.returncode == 1 and "is not supported" in done.stderr
                return None if is_known and is_refusal else f"{case.name} {backend}: {done.stderr}"
            with np.load(f"{folder}/result.npz") as result:
                got = [result[f"output{index}"] for index in range(len(result.files))]
            if len(got) != len(outputs) or not all(map(is_close, got, map(np.asarray, outputs))):
                return f"{case.name} {backend}: other results"
    return None


class ConformanceTest(unittest.TestCase):
    def test_each_case_is_right_or_of_an_operator_that_is_not_supported(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cases = list(filter(has_plain_tensors, collect_testcases(None)))
        self.assertGreater(len(cases), 1000)
        with ThreadPoolExecutor(2) as pool:
            faults = [fault for fault in pool.map(fault_of, cases) if fault]
        self.assertEqual("\n".join(faults), "")


if __name__ == "__main__":
    unittest.main()
