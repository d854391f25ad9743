"""Attention and its neighbours, beyond ONNX's own cases."""

import csv
import unittest

import numpy as np
from harness import OnnxTest, make_model, node, noise, rng

MICROSOFT = {"domain": "com.microsoft"}


def heads(queries, keys):
    return {"q": noise(2, 4, queries, 8), "k": noise(2, 2, keys, 8), "v": noise(2, 2, keys, 8)}


class AttentionTest(OnnxTest):
    def assert_fused(self, model, feeds):
        profile = self.succeed("profile", model, feeds, "--backend", "hpu", "--runs", "1", "--csv")
        kernels = [row["algorithm"] or "" for row in csv.DictReader(profile.splitlines())]
        self.assertTrue(any("attention" in name for name in kernels), kernels)

    def test_long_masks_with_empty_rows(self):
        """The kernels take keys in blocks, of which the first may all be hidden."""
        allowed = rng.uniform(size=(2, 1, 70, 300)) < 0.5
        allowed[0, :, :, :280] = False
        allowed[1, :, 3] = False
        for mask in (allowed, np.where(allowed, noise(*allowed.shape), -np.inf).astype("f4")):
            with self.subTest(dtype=mask.dtype):
                feeds = heads(70, 300) | {"mask": mask}
                model = make_model([node("Attention", "q k v mask")], feeds, opset=23)
                self.assert_matches(model, feeds)
                self.assert_fused(model, feeds)

    def test_causal_after_a_past(self):
        feeds = heads(40, 40) | {"keys": noise(2, 2, 90, 8), "values": noise(2, 2, 90, 8)}
        attention = node("Attention", "q k v - keys values", "y k2 v2", is_causal=1)
        model = make_model([attention], feeds, outputs="y k2 v2", opset=23)
        self.assert_matches(model, feeds)
        self.assert_fused(model, feeds)

    def test_places_outside_a_table_are_refused(self):
        feeds = {"x": noise(1, 2, 2, 4), "table": noise(5, 2), "ids": np.array([[0, 5]])}
        model = make_model([node("RotaryEmbedding", "x table table ids")], feeds, opset=23)
        self.assert_refused(model, feeds, "'position_ids' must be from 0 to 4")
        feeds = {"cache": noise(1, 5, 4), "news": noise(1, 2, 4), "start": np.array([4])}
        model = make_model([node("TensorScatter", "cache news start")], feeds, opset=24)
        self.assert_refused(model, feeds, "'write_indices' must be from 0 to 3")

    def test_the_operators_of_optimized_transformers(self):
        feeds = {"x": noise(2, 3, 16), "skip": noise(2, 3, 16)}
        weights = {name: noise(16) for name in ("gamma", "beta", "bias")}
        cases = [
            ("Gelu", "x", "y0", {}),
            ("BiasGelu", "x bias", "y1", {}),
            ("FastGelu", "x bias", "y2", {}),
            ("QuickGelu", "x", "y3", {}),
            ("FusedMatMul", "x skip", "y4", {"transB": 1, "alpha": 0.25}),
            ("SkipLayerNormalization", "x skip gamma beta bias", "y5 - - y6", {"epsilon": 0.1}),
            ("SkipSimplifiedLayerNormalization", "x skip gamma", "y7", {"epsilon": 0.1}),
        ]
        nodes = [node(op, x, y, **attributes, **MICROSOFT) for op, x, y, attributes in cases]
        outputs = " ".join(f"y{i}" for i in range(8))
        self.assert_matches(make_model(nodes, feeds, weights, outputs), feeds)


if __name__ == "__main__":
    unittest.main()
