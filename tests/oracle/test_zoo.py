"""The zoo's image models have Gluon's parameter names, and give Gluon's outputs on hpu."""

import os
import unittest

import mxnet as mx
import numpy as np
from harness import BUILD, OracleTest, run
from mxnet.gluon.model_zoo.vision import get_model

ZOO = BUILD / "tests/run_zoo"
# One of each kind of unit. PARTON_WHOLE_ZOO=1 runs every model.
SAMPLE = ["resnet18_v1", "resnet18_v2", "resnet50_v1", "resnet50_v2", "mobilenet0.25"]
SAMPLE += ["mobilenetv2_0.25", "squeezenet1.0", "squeezenet1.1", "vgg11_bn", "densenet121"]


def paths_by_model():
    return {line.split()[0]: line.split()[1:] for line in run(ZOO).splitlines()}


class ZooTest(OracleTest):
    def test_every_model_has_gluons_parameter_names(self):
        models = paths_by_model()
        self.assertEqual(len(models), 32)
        for name, paths in models.items():
            self.assertCountEqual(paths, get_model(name)._collect_params_with_prefix(), name)

    def test_outputs_from_gluons_saved_parameters(self):
        mx.random.seed(0)
        for name in paths_by_model() if os.environ.get("PARTON_WHOLE_ZOO") else SAMPLE:
            with self.subTest(name):
                side = 224 if name.startswith(("squeezenet", "densenet")) else 48
                images = mx.nd.random.normal(shape=(1, 3, side, side))
                net = get_model(name, classes=7)
                net.initialize(mx.init.Xavier(factor_type="in", magnitude=4))
                net(images)
                # Constants would hide a mix-up among these.
                for parameter in net.collect_params(".*(bias|beta|mean|gamma|var)").values():
                    data = parameter.data()
                    parameter.set_data(data + mx.nd.random.uniform(-0.1, 0.1, data.shape))
                net.save_parameters(str(self.folder / "gluon.params"))
                np.save(self.folder / "images.npy", images.asnumpy())
                run(ZOO, name, 7, self.folder)
                self.assert_close([np.load(self.folder / "scores.npy")], [net(images).asnumpy()])


if __name__ == "__main__":
    unittest.main()
