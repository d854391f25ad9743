"""One binary of an MXNet extension gives the same results in MXNet and in Parton."""

import tempfile
import unittest
from pathlib import Path

import mxnet as mx
import numpy as np
from harness import BUILD, PARTON, OracleTest, arrays_in, run, run_in_mxnet

WHEEL = Path(mx.__file__).parent
DATA = {"data": np.array([[0.5, 1, 1.5], [2, 2.5, 3]], "f4")}
WEIGHT = np.array([[7, 1, 2], [3, 4, 5]], "f4")


def model():
    """The inputs of its subgraph are met in another order from the output than from the top."""
    data, weight = mx.sym.var("data"), mx.sym.var("weight")
    return mx.sym.sqrt(mx.sym.abs(weight - (mx.sym.exp(data) - mx.sym.log(mx.sym.square(data)))))


class ExtensionTest(OracleTest):
    @classmethod
    def setUpClass(cls):
        cls.library = Path(cls.enterClassContext(tempfile.TemporaryDirectory())) / "extension.so"
        sources = [Path(__file__).with_name("extension.cc"), WHEEL / "src/lib_api.cc"]
        run(
            "c++",
            "-std=c++17",
            "-shared",
            "-fPIC",
            "-isystem",
            WHEEL / "include",
            *sources,
            "-o",
            cls.library,
        )
        mx.library.load(str(cls.library), verbose=False)

    def save(self, name, symbol, arrays):
        symbol.save(str(self.folder / f"{name}-symbol.json"))
        saved = {f"arg:{key}": mx.nd.array(value) for key, value in arrays.items() if key != "data"}
        mx.nd.save(str(self.folder / f"{name}-0000.params"), saved)
        return self.folder / name

    def optimize_in_parton(self, steps, status=0):
        args = [self.save("plain", model(), {"weight": WEIGHT}), "--input", "data=2x3"]
        for backend, options in steps:
            args += [
                "--backend",
                backend,
                *(f"--option={key}={value}" for key, value in options.items()),
            ]
        return run(
            PARTON,
            "optimize",
            *args,
            "--library",
            self.library,
            "--output",
            self.folder / "ours",
            status=status,
        )

    def optimize_in_mxnet(self, steps):
        symbol = model()
        arrays = {"data": mx.nd.array(DATA["data"]), "weight": mx.nd.array(WEIGHT)}
        for backend, options in steps:
            symbol = symbol.optimize_for(backend, arrays, {}, **options)
        outputs = symbol.bind(mx.cpu(), arrays).forward()
        return self.save("theirs", symbol, arrays), [a.asnumpy() for a in outputs]

    def check_steps(self, claim, *steps):
        """Both hosts apply the steps, and Parton runs both exports. Returns the outputs."""
        self.assertIn(claim, self.optimize_in_parton(steps))
        theirs, expected = self.optimize_in_mxnet(steps)
        for prefix in (self.folder / "ours", theirs):
            outputs, text = self.run_in_parton(prefix, DATA, "--library", self.library)
            self.assertNotIn("warning", text)
            self.assert_close(outputs, expected)
        return expected

    def test_supported_ops_with_groups_and_review(self):
        plain = self.check_steps("claimed 4 of 7 nodes in 1 subgraph", ("by_list", {}))
        self.assert_close(run_in_mxnet(self.folder / "ours", DATA), plain)
        self.check_steps("claimed 4 of 7 nodes in 4 subgraphs", ("by_list", {"apart": True}))
        self.check_steps("claimed 0 of 7", ("by_list", {"reject": True}))
        shifted = self.check_steps("claimed 4 of 7", ("by_list", {"offset_from": "weight"}))
        self.assertGreater(np.abs(shifted[0] - plain[0]).max(), 1)

    def test_selector(self):
        self.check_steps("claimed 3 of 7", ("by_selector", {}))

    def test_a_pass_adds_an_input(self):
        outputs = self.check_steps(
            "added parameters: by_list_0_extra", ("by_list", {}), ("add_input", {})
        )
        self.assertGreater(outputs[0].min(), 9)
        self.assertRaises(mx.MXNetError, run_in_mxnet, self.folder / "ours", DATA)

    def test_a_pass_changes_a_weight_in_place(self):
        self.check_steps("added parameters: weight_1", ("negate_weight", {}))

    def test_mxnets_export_runs_without_the_library(self):
        theirs, expected = self.optimize_in_mxnet([("by_list", {})])
        outputs, text = self.run_in_parton(theirs, DATA)
        self.assertIn("'mxnet:_test_subgraph' is not available", text)
        self.assert_close(outputs, expected)

    def test_operators(self):
        scaled = mx.sym.scale_columns(mx.sym.var("data"), mx.sym.var("scales"), gain=2)
        symbol = mx.sym.accumulate(scaled, mx.sym.var("totals"))
        prefix = self.save("ops", symbol, {"scales": WEIGHT[0], "totals": WEIGHT[1]})
        outputs, _ = self.run_in_parton(prefix, DATA, "--library", self.library)
        self.assert_close(outputs, [np.cumsum(DATA["data"] * WEIGHT[0] * 2, axis=0) + WEIGHT[1]])

        common = [prefix, "--library", self.library]
        run(PARTON, "optimize", *common, "--input", "data=2x3", "--output", self.folder / "again")
        self.assertIn("aux:totals", mx.nd.load(str(self.folder / "again-0000.params")))
        self.assertIn(
            "expected a matrix", run(PARTON, "run", *common, "--input", "data=3", status=1)
        )
        self.assertIn(
            "accumulate, scale_columns", run(PARTON, "run", prefix, "--input", "data=2x3", status=1)
        )

    def differentiate_in_parton(self, symbol, order):
        prefix = self.save("net", symbol, {"scales": WEIGHT[0]})
        np.save(self.folder / "data.npy", DATA["data"])
        run(BUILD / "tests/differentiate", self.library, prefix, self.folder / "data.npy", order)
        return arrays_in(f"{prefix}-results.npz")

    def test_backward_functions_and_states_are_as_in_an_executor(self):
        data, scales = mx.sym.var("data"), mx.sym.var("scales")
        scaled = mx.sym.scale_columns(mx.sym.sin(data), scales, gain=2)
        symbol = mx.sym.crescendo(scaled, scales) + mx.sym.crescendo(data, scales)
        executor = symbol.simple_bind(mx.cpu(), data=(2, 3))
        executor.arg_dict["scales"][:] = WEIGHT[0]
        expected = []
        for call in (1, 2, 3):
            expected += [executor.forward(is_train=True, data=DATA["data"] * call)[0].asnumpy()]
            executor.backward(mx.nd.ones((2, 3)))
            expected += [executor.grad_dict[name].asnumpy() for name in ("data", "scales")]
        self.assert_close(self.differentiate_in_parton(symbol, "in-turn"), expected)

    def test_a_state_that_has_moved_on_gives_no_wrong_gradient(self):
        symbol = mx.sym.crescendo(mx.sym.var("data"), mx.sym.var("scales"))
        with self.assertRaisesRegex(AssertionError, "its state has been used again"):
            self.differentiate_in_parton(symbol, "at-the-end")
        self.assert_close(arrays_in(self.folder / "net-results.npz")[1:2], [2 * DATA["data"]])

    def test_an_operator_for_sparse_arrays_refuses_dense_ones(self):
        symbol = mx.sym.scale_sparse(mx.sym.var("data"), mx.sym.var("scales"))
        prefix = self.save("net", symbol, {"scales": WEIGHT[0]})
        self.assertRaisesRegex(mx.MXNetError, "expected a CSR", run_in_mxnet, prefix, DATA)
        text = run(
            PARTON, "run", prefix, "--library", self.library, "--input", "data=2x3", status=1
        )
        self.assertIn("expected a CSR", text)

    def test_an_operator_takes_the_place_of_a_built_in_one_but_not_in_gradients(self):
        symbol = mx.sym.broadcast_mul(mx.sym.var("data"), mx.sym.var("scales"))
        prefix = self.save("net", symbol, {"scales": WEIGHT[0]})
        tripled = [3 * DATA["data"] * WEIGHT[0]]
        self.assert_close(run_in_mxnet(prefix, DATA), tripled)
        common = ["--library", self.library, "--backend", "hpu"]
        self.assert_close(self.run_in_parton(prefix, DATA, *common)[0], tripled)
        run(
            PARTON,
            "optimize",
            prefix,
            *common,
            "--input=data=2x3",
            "--output",
            self.folder / "again",
        )
        self.assert_close(run_in_mxnet(self.folder / "again", DATA), tripled)
        symbol = mx.sym.broadcast_add(mx.sym.sin(mx.sym.var("data")), mx.sym.var("scales"))
        self.assert_close(
            self.differentiate_in_parton(symbol, "in-turn")[1:2], [np.cos(DATA["data"])]
        )

    def test_failures_name_the_backend_and_carry_the_message(self):
        for fault, message in (("fail", "asked to fail"), ("throw", "thrown across the boundary")):
            text = self.optimize_in_parton([("by_list", {"fault": fault})], status=1)
            self.assertIn("backend 'by_list'", text)
            self.assertIn(message, text)


if __name__ == "__main__":
    unittest.main()
