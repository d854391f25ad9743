"""Small models of many kinds, built and saved by MXNet, give its outputs in Parton."""

import os
import unittest

os.environ["MXNET_MKLDNN_ENABLED"] = "0"
os.environ["MXNET_USE_MKLDNN_RNN"] = "0"

import mxnet as mx
import numpy as np
from harness import OracleTest
from mxnet import sym
from mxnet.gluon import contrib, nn, rnn

DATA = sym.var("data")


def image(*shape):
    return np.random.uniform(-1, 1, shape).astype("f4")


def tokens(*shape):
    return np.random.randint(0, 20, shape).astype("f4")


def conv(x, filters, kernel=3, stride=1):
    return nn.Conv2D(filters, kernel, stride, kernel // 2)(x)


def block(x, filters, stride=1, norm=nn.BatchNorm):
    return sym.relu(norm()(conv(x, filters, stride=stride)))


def chain(*layers):
    net = nn.HybridSequential()
    net.add(*layers)
    return net


class WithStates(nn.HybridBlock):
    """In NumPy mode, Gluon's recurrent layers cannot make their own first states."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 6)
        self.lstm = rnn.LSTM(7, 2, layout="NTC", input_size=6)
        self.head = chain(nn.LayerNorm(), nn.Dense(20, flatten=False))

    def hybrid_forward(self, F, x):
        y, _ = self.lstm(self.embedding(x), [F.np.zeros((2, 9, 7)), F.np.ones((2, 9, 7))])
        return F.npx.log_softmax(self.head(y))


class ArchitecturesTest(OracleTest):
    def setUp(self):
        super().setUp()
        np.random.seed(1)
        mx.random.seed(1)

    def compare(self, inputs, expected):
        prefix = self.folder / "model"
        self.assert_close(self.run_in_parton(prefix, inputs)[0], expected)
        self.assert_close(self.run_in_parton(prefix, inputs, "--backend", "hpu")[0], expected)

    def check_symbol(self, outputs, **inputs):
        """As a checkpoint of the symbolic API, with random weights and no labels."""
        graph = sym.Group(outputs)
        run = graph.simple_bind(mx.cpu(), "null", **{k: v.shape for k, v in inputs.items()})
        weights = {k: v for k, v in run.arg_dict.items() if k not in inputs and "label" not in k}
        for name, array in (weights | run.aux_dict).items():
            spread = 1.5 / np.sqrt(array[0].size) if array.ndim > 1 else 0.3
            is_scale = name.endswith(("var", "gamma"))
            array[:] = image(*array.shape) * spread + is_scale
        mx.model.save_checkpoint(str(self.folder / "model"), 0, graph, weights, run.aux_dict)
        self.compare(inputs, [output.asnumpy() for output in run.forward(**inputs)])

    def check_block(self, net, data):
        net.initialize(mx.init.Normal(0.3))
        net.hybridize()
        expected = net(mx.np.array(data) if mx.is_np_array() else mx.nd.array(data)).asnumpy()
        net.export(str(self.folder / "model"))
        self.compare({"data": data}, [expected])

    def test_single_shot_detector(self):
        x, scores, offsets, anchors = DATA, [], [], []
        for size in (0.2, 0.5):
            x = block(x, 8, 2)
            scaled = sym.L2Normalization(x, mode="channel") * 4
            for parts, width in ((scores, 4), (offsets, 4)):
                parts.append(conv(scaled, 3 * width).transpose((0, 2, 3, 1)).flatten())
            anchors.append(sym.contrib.MultiBoxPrior(x, sizes=[size, 0.7], ratios=[1, 2]))
        classes = sym.concat(*scores).reshape((0, -1, 4)).transpose((0, 2, 1))
        probabilities = sym.SoftmaxActivation(classes, mode="channel")
        offsets, anchors = sym.concat(*offsets), sym.concat(*anchors)
        found = sym.contrib.MultiBoxDetection(probabilities, offsets, anchors, nms_topk=40)
        boxes = sym.contrib.box_decode(offsets.reshape((0, -1, 4)), anchors, format="corner")
        rows = sym.concat(probabilities.max(1).expand_dims(2), boxes, dim=2)
        kept = sym.contrib.box_nms(rows, coord_start=1, score_index=0, topk=30)
        self.check_symbol([found, kept], data=image(2, 3, 18, 22))

    def test_two_stage_detector(self):
        x = block(block(DATA, 8, 2), 8, 2)
        scores = sym.SoftmaxActivation(conv(x, 12).reshape((0, 2, -1, 0)), mode="channel")
        regions = sym.contrib.Proposal(
            scores.reshape((0, 12, -1, 0)),
            conv(x, 24) * 0.3,
            sym.var("im_info"),
            scales=(2, 4),
            feature_stride=4,
            rpn_min_size=2,
            rpn_post_nms_top_n=10,
        )
        x = contrib.cnn.DeformableConvolution(8, 3, padding=1)(x)
        pooled = [
            sym.ROIPooling(x, regions, (3, 3), 0.25),
            sym.contrib.ROIAlign(x, regions, (3, 3), 0.25, 2),
            sym.contrib.PSROIPooling(conv(x, 18, 1), regions, 0.25, 2, 3),
        ]
        classes = sym.SoftmaxOutput(nn.Dense(5)(sym.concat(*pooled)), name="softmax")
        size = np.array([[32, 40, 1]], "f4")
        self.check_symbol([regions, classes], data=image(1, 3, 32, 40), im_info=size)

    def test_pyramid_segmenter(self):
        x = block(block(DATA, 8, 2, contrib.nn.SyncBatchNorm), 8)
        levels = [
            sym.contrib.BilinearResize2D(
                block(sym.contrib.AdaptiveAvgPooling2D(x, size), 2), like=x, mode="like"
            )
            for size in (1, 2, 3, 6)
        ]
        scores = conv(sym.concat(x, *levels), 3, 1)
        scores = sym.contrib.BilinearResize2D(scores, height=25, width=29)
        self.check_symbol([scores], data=image(1, 3, 25, 29))

    def test_fully_convolutional_segmenter(self):
        fine = sym.LRN(block(DATA, 8, 2), nsize=5, alpha=0.5)
        coarse = sym.Pooling(fine, kernel=(2, 2), stride=(2, 2), pooling_convention="full")
        up = sym.UpSampling(coarse, scale=2, sample_type="bilinear", num_filter=8)
        x = sym.Crop(up, fine) + sym.Crop(
            sym.UpSampling(coarse, scale=2, sample_type="nearest"), fine
        )
        scores = sym.Crop(nn.Conv2DTranspose(3, 4, 2)(x), DATA, offset=(1, 1))
        head = sym.SoftmaxOutput(scores, multi_output=True, use_ignore=True, name="softmax")
        self.check_symbol([head], data=image(1, 3, 14, 18))

    def test_sub_pixel_super_resolution(self):
        net = chain(nn.ReflectionPad2D(2), nn.Conv2D(8, 5), nn.InstanceNorm(), nn.PReLU())
        net.add(nn.Conv2D(9, 3, padding=1), contrib.nn.PixelShuffle2D(3))
        self.check_block(net, image(1, 1, 9, 11))

    def test_text_recognizer(self):
        turn = nn.Dense(6)(block(DATA, 2, 2)) * 0.5
        x = sym.SpatialTransformer(DATA, turn, (8, 20), "affine", "bilinear")
        columns = nn.MaxPool2D((4, 1))(block(x, 6, 2)).reshape((0, -3, 0)).transpose((2, 0, 1))
        states = rnn.LSTM(5, 2, bidirectional=True, input_size=6)(columns)
        scores = nn.Dense(7, flatten=False)(states)
        text = np.array([[1, 2, 2], [6, 3, 0]], "f4")
        loss = sym.CTCLoss(scores, sym.var("text"))
        self.check_symbol([scores.softmax(), loss], data=image(2, 1, 10, 24), text=text)

    def test_language_model(self):
        net = chain(nn.Embedding(20, 6), rnn.LSTM(7, 2, dropout=0.5, input_size=6))
        net.add(rnn.GRU(4, bidirectional=True, input_size=7), nn.Dense(20, flatten=False))
        self.check_block(net, tokens(9, 3))

    def test_language_model_in_numpy_mode(self):
        mx.npx.set_np()
        self.addCleanup(mx.npx.reset_np)
        self.check_block(WithStates(), tokens(9, 3))

    def test_language_model_of_the_symbolic_api(self):
        cells = mx.rnn.SequentialRNNCell()
        cells.add(mx.rnn.FusedRNNCell(5, 2, mode="gru"))
        cells.add(mx.rnn.BidirectionalCell(mx.rnn.LSTMCell(4, "l_"), mx.rnn.GRUCell(3, "r_")))
        states, _ = cells.unroll(4, sym.Embedding(DATA, None, 20, 6), merge_outputs=True)
        head = sym.SoftmaxOutput(nn.Dense(20)(states.reshape((-1, 7))), name="softmax")
        self.check_symbol([head], data=tokens(3, 4))

    def test_transformer_layer(self):
        x = sym.Embedding(DATA, None, 20, 8)
        packed = nn.Dense(24, flatten=False)(x)
        scores = sym.contrib.interleaved_matmul_selfatt_qk(packed, heads=2)
        lengths = sym.var("lengths").repeat(2).reshape((-1, 1)).broadcast_axes(1, 5)
        weights = sym.softmax(scores, lengths.astype("int32"), use_length=True)
        context = sym.contrib.interleaved_matmul_selfatt_valatt(packed, weights, heads=2)
        y = nn.LayerNorm()(x + nn.Dense(8, flatten=False)(context))
        self.check_symbol([y], data=tokens(5, 3), lengths=np.array([5, 2, 4], "f4"))


if __name__ == "__main__":
    unittest.main()
