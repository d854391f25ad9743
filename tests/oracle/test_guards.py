"""Stock MXNet, with no setting, runs random partitions right: test_guards.py [COUNT]"""

import sys
import unittest
import warnings

import mxnet as mx
import numpy as np
from harness import BUILD, FIXTURES, PARTON, OracleTest, run

COUNT = int(sys.argv.pop()) if sys.argv[-1].isdigit() else 100


def as_list(outputs):
    return outputs if isinstance(outputs, list) else [outputs]


def through_gluon(prefix, inputs, **flags):
    net = mx.gluon.SymbolBlock.imports(
        f"{prefix}-symbol.json", list(inputs), f"{prefix}-0000.params"
    )
    if flags:
        net.hybridize(**flags)
    return lambda arrays: as_list(net(*arrays))


def through_module(prefix, inputs):
    symbol, weights, states = mx.model.load_checkpoint(str(prefix), 0)
    module = mx.mod.Module(symbol, data_names=list(inputs), label_names=None)
    module.bind([(name, array.shape) for name, array in inputs.items()], for_training=False)
    module.set_params(weights, states)

    def call(arrays):
        module.forward(mx.io.DataBatch(arrays), is_train=False)
        return module.get_outputs()

    return call


WAYS = {
    "imports": through_gluon,
    "static_alloc": lambda *model: through_gluon(*model, static_alloc=True),
    "static_shape": lambda *model: through_gluon(*model, static_alloc=True, static_shape=True),
    "module": through_module,
}


def calls_in(file):
    """Each has inputs of its own, so that what is left from the last call cannot pass for right."""
    calls = {}
    for path, array in np.load(file).items():
        number, name = path.split("/")
        inputs, outputs = calls.setdefault(number, ({}, []))
        if name.startswith("output"):
            outputs.append(array)
        else:
            inputs[name] = array
    return list(calls.values())


class GuardsTest(OracleTest):
    def setUp(self):
        super().setUp()
        warnings.simplefilter("ignore")

    def test_random_partitions_in_every_way(self):
        run(BUILD / "tests/write_partitions", self.folder, COUNT)
        for seed in range(COUNT):
            prefix = self.folder / str(seed)
            self.assertIn("__backend__", (self.folder / f"{seed}-symbol.json").read_text())
            calls = calls_in(f"{prefix}.npz")
            for way, load in WAYS.items():
                with self.subTest(seed=seed, way=way):
                    net = load(prefix, calls[0][0])
                    for inputs, expected in calls:
                        outputs = net([mx.nd.array(array) for array in inputs.values()])
                        self.assert_close([y.asnumpy() for y in outputs], expected)

    def export_fixture(self, *options):
        split = ["--input", "data=3x2x4x4", "--backend=hpu", "--option=exclude=Convolution,Pooling"]
        run(
            PARTON,
            "optimize",
            FIXTURES / "mxnet/net",
            *split,
            *options,
            "--output",
            self.folder / "net",
        )

    def test_mxnet_sees_the_names_of_inputs_and_outputs(self):
        self.export_fixture("--input-name=image", "--output-name=scores")
        symbol = mx.sym.load(str(self.folder / "net-symbol.json"))
        self.assertEqual(symbol.list_outputs(), ["scores_output"])
        self.assertIn("image", symbol.list_arguments())
        self.assertNotIn("data", symbol.list_arguments())

    def test_mxnet_trains_through_the_guards(self):
        self.export_fixture()
        data = mx.nd.random.normal(shape=(3, 2, 4, 4))
        gradients = []
        for prefix in (FIXTURES / "mxnet/net", self.folder / "net"):
            net = through_gluon(prefix, ["data"], static_alloc=True)
            data.attach_grad()
            with mx.autograd.record():
                (output,) = net([data])
            output.backward(mx.nd.arange(9).reshape(3, 3))
            gradients.append(data.grad.asnumpy())
        self.assert_close(gradients[1:], gradients[:1])


if __name__ == "__main__":
    unittest.main()
