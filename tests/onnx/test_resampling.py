"""ONNX's resizing, sampling and regions, in what its own cases leave out."""

import itertools
import unittest

import numpy as np
from harness import noise, rng
from single_node import LayerTest, Setting, floats, ints


class Resizing(LayerTest):
    def test_each_filter_with_each_kind_of_coordinates(self):
        x = noise(1, 2, 7, 5)
        modes = "nearest", "linear", "cubic"
        kinds = "half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"
        for mode, kind in itertools.product(modes, kinds):
            attributes = {"mode": mode, "coordinate_transformation_mode": kind}
            self.check("Resize", x, None, Setting([1, 1, 0.65, 2.3], "f4"), **attributes)
            self.check("Resize", x, None, None, Setting([1, 2, 16, 3]), **attributes)

    def test_a_scale_means_what_was_typed(self):
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        self.check("Resize", noise(10, 10), None, Setting([0.7, 0.6], "f4"), **attributes)

    def test_antialiasing_by_a_large_factor(self):
        x, sizes = noise(1, 1, 50, 4), Setting([1, 1, 3, 9])
        for mode in "linear", "cubic":
            self.check("Resize", x, None, None, sizes, mode=mode, antialias=1, exclude_outside=1)

    def test_old_operator_sets(self):
        x = noise(1, 2, 5, 4)
        for mode in "nearest", "linear":
            self.check("Upsample", x, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
            self.check("Resize", x, Setting([1, 1, 0.6, 2.5], "f4"), opset=10, mode=mode)

    def test_sizes_may_depend_on_data(self):
        sizes = ints(1, 2, 5, 9)
        self.check("Resize", noise(1, 2, 3, 4), None, None, sizes, mode="linear", claimed=False)

    def test_integers_are_rounded_and_never_wrap(self):
        x, sizes = ints(0, 0, 255, 255, dtype="u1")[None], Setting([1, 8])
        expected = [ints(0, 0, 0, 58, 197, 255, 255, 255, dtype="u1")[None]]
        self.check("Resize", x, None, None, sizes, mode="cubic", expected=expected)

    def test_bad_scales_are_refused(self):
        self.refuses("not positive", "Resize", noise(2), None, Setting([0], "f4"))
        self.refuses("out of range", "Resize", noise(2), None, Setting([1e30], "f4"))
        self.refuses("either", "Resize", noise(2), None, Setting([2], "f4"), Setting([4]))


class Sampling(LayerTest):
    def test_grids_that_reach_far_outside(self):
        inputs = noise(2, 3, 4, 5), 2 * noise(2, 6, 7, 2)
        modes, paddings = ("nearest", "linear", "cubic"), ("zeros", "border", "reflection")
        for index, (mode, padding) in enumerate(itertools.product(modes, paddings)):
            attributes = {"mode": mode, "padding_mode": padding, "align_corners": index % 2}
            self.check("GridSample", *inputs, **attributes)

    def test_regions(self):
        x = noise(2, 3, 8, 9)
        corners = floats([-3, 1.3, 7, 9], [2.2, 3, 2.9, 3.5], [5, 2, 21, 19])
        for mode, samples, opset in itertools.product(("avg", "max"), (0, 2), (10, 16)):
            attributes = {"mode": mode, "sampling_ratio": samples, "opset": opset}
            attributes |= {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
            self.check("RoiAlign", x, corners, ints(1, 0, 1), claimed=mode == "max", **attributes)
        rows = np.c_[floats(1, 0, 1), corners]
        self.check("MaxRoiPool", x, rows, pooled_shape=[2, 3], spatial_scale=0.5, claimed=False)
        self.refuses("a batch index", "RoiAlign", x, corners, ints(1, 2, 0))
        self.refuses("twice as large", "RoiAlign", x, corners * 9, ints(1, 0, 1), mode="max")

    def test_no_regions(self):
        inputs = noise(1, 3, 4, 4), noise(0, 4), ints()
        for mode in "avg", "max":
            self.check("RoiAlign", *inputs, mode=mode, output_height=2, claimed=False)

    def test_suppression(self):
        inputs = rng.rand(2, 40, 4).astype("f4"), noise(2, 3, 40).round(1)
        for centered in 0, 1:
            limits = Setting([2**62]), floats(0.3), floats(0.2)
            attributes = {"center_point_box": centered, "claimed": False}
            self.check("NonMaxSuppression", *inputs, *limits, **attributes)
        self.check("NonMaxSuppression", *inputs, claimed=False)


if __name__ == "__main__":
    unittest.main()
