"""ONNX's convolutions and pools, in what its own cases leave out."""

import unittest

import numpy as np
from harness import noise, rng
from single_node import LayerTest, Setting, ints


class Convolutions(LayerTest):
    def test_padding_may_be_uneven_or_automatic(self):
        inputs = noise(2, 4, 7, 8), noise(6, 2, 2, 3), noise(6)
        self.check("Conv", *inputs, group=2, pads=[0, 3, 2, 1], dilations=[2, 1])
        for auto_pad in "SAME_UPPER", "SAME_LOWER", "VALID":
            self.check("Conv", *inputs, group=2, auto_pad=auto_pad, strides=[3, 2])

    def test_transposed(self):
        line = noise(1, 4, 9), noise(4, 3, 4), noise(6)
        self.check("ConvTranspose", *line, group=2, strides=[2], pads=[1, 1])
        self.check("ConvTranspose", *line, group=2, strides=[3], pads=[4, 0], output_padding=[2])
        image = noise(2, 2, 3, 4), noise(2, 3, 3, 4)
        for auto_pad in "SAME_UPPER", "SAME_LOWER":
            self.check("ConvTranspose", *image, strides=[2, 3], auto_pad=auto_pad)
        self.check("ConvTranspose", *image, strides=[2, 3], output_shape=[4, 14])

    def test_deformed_taps_may_leave_the_image(self):
        inputs = noise(2, 4, 5, 6), noise(4, 2, 2, 3), 3 * noise(2, 24, 3, 3), noise(4)
        windows = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
        mask = noise(2, 12, 3, 3)
        self.check("DeformConv", *inputs, mask, group=2, offset_group=2, **windows)

    def test_columns_in_the_padding_are_dropped(self):
        shapes = Setting([4, 5]), Setting([2, 3])
        self.check("Col2Im", noise(2, 12, 12), *shapes, strides=[1, 2], pads=[1, 0, 0, 2])

    def test_bad_windows_are_refused(self):
        inputs = noise(1, 2, 5), noise(2, 2, 3)
        self.refuses("contradicts", "Conv", *inputs, auto_pad="SAME_UPPER", pads=[2, 0])
        self.refuses("'strides' is 0", "ConvTranspose", *inputs, strides=[0])
        self.refuses("leaves nothing", "ConvTranspose", *inputs, pads=[4, 3])
        self.refuses("'offset' has shape", "DeformConv", *inputs, noise(1, 3, 4))


class Pools(LayerTest):
    def test_windows_that_hang_over_the_end(self):
        x = noise(2, 3, 8, 7)
        windows = {"kernel_shape": [3, 2], "strides": [3, 2], "pads": [1, 1, 0, 1], "ceil_mode": 1}
        for dilations in [1, 1], [2, 1]:
            self.check("MaxPool", x, dilations=dilations, **windows)
            self.check("LpPool", x, dilations=dilations, p=3, **windows)
            for counts in 0, 1:
                self.check(
                    "AveragePool", x, dilations=dilations, count_include_pad=counts, **windows
                )

    def test_a_maximum_is_at_its_first_pixel_and_never_in_the_padding(self):
        x = (rng.rand(2, 2, 3, 4, 5) > 0.8).astype("u1")
        for order in 0, 1:
            windows = {"kernel_shape": [2, 2, 3], "pads": [1] * 6, "storage_order": order}
            self.check("MaxPool", x, outputs=2, **windows)

    def test_unpooling_checks_its_indices(self):
        inputs = noise(1, 1, 2), ints(1, 4).reshape(1, 1, 2)
        self.refuses("from 0 to 3", "MaxUnpool", *inputs, kernel_shape=[2], strides=[2])

    def test_an_even_response_window_reaches_further_up(self):
        x = noise(2, 5, 3, 2)
        sums = np.stack([(x[:, max(c - 1, 0) : c + 3] ** 2).sum(1) for c in range(5)], 1)
        self.check("LRN", x, size=4, alpha=2.0, expected=[x / (1 + sums / 2) ** 0.75])


if __name__ == "__main__":
    unittest.main()
