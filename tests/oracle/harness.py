"""What the tests that need MXNet share."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import mxnet as mx
import numpy as np

BUILD = Path(os.environ["PARTON_BUILD"])
PARTON = BUILD / "tools/parton"
FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SHARED = Path(__file__).resolve().parents[3] / "shared"


def run(*command, status=0):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def run_in_mxnet(prefix, inputs):
    """Loads an export with Gluon, as a user would, and calls it on a dictionary of arrays."""
    symbol = Path(f"{prefix}-symbol.json")
    numpy_mode = "is_np_shape" in symbol.read_text()
    with mx.np_shape(numpy_mode):
        net = mx.gluon.SymbolBlock.imports(str(symbol), list(inputs), f"{prefix}-0000.params")
    with mx.np_shape(numpy_mode or any(a.size == 0 for a in inputs.values())):
        arrays = {name: mx.nd.array(a, dtype=a.dtype) for name, a in inputs.items()}
        try:
            outputs = net(*arrays.values())
        except mx.MXNetError as error:
            if "is non-differentiable" not in str(error):
                raise
            # Gluon refuses a graph that it could not differentiate, but an executor runs it.
            graph, weights, states = mx.model.load_checkpoint(str(prefix), 0)
            outputs = graph.bind(mx.cpu(), arrays | weights, aux_states=states).forward()
        return [a.asnumpy() for a in (outputs if isinstance(outputs, list) else [outputs])]


def arrays_in(file):
    return list(np.load(file).values())


class OracleTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_close(self, actual, expected):
        """Within 1e-4 of each output's largest finite magnitude."""
        self.assertEqual(
            [(a.shape, a.dtype) for a in actual], [(a.shape, a.dtype) for a in expected]
        )
        for got, wanted in zip(actual, expected, strict=True):
            scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * scale)

    def run_in_parton(self, prefix, inputs, *args):
        """Returns the outputs, and what the command printed."""
        for name, array in inputs.items():
            np.save(self.folder / f"{name}.npy", array)
            args += ("--input", f"{name}={self.folder / name}.npy")
        text = run(PARTON, "run", prefix, *args, "--output", self.folder / "result.npz")
        return arrays_in(self.folder / "result.npz"), text
