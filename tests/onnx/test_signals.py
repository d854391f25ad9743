"""ONNX's recurrent layers and spectra, in what its own cases leave out."""

import itertools
import unittest

import numpy as np
from harness import in_onnxruntime, noise
from single_node import LayerTest, Setting, floats, ints, layer


def recurrent_inputs(op_type, directions, steps=4, lengths=None):
    """For a batch of 3, with 2 features and states of 5."""
    width = 5 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type]
    weights = [noise(directions, *shape) / 3 for shape in [(width, 2), (width, 5), (2 * width,)]]
    states = [noise(directions, 3, 5) for _ in range(2 if op_type == "LSTM" else 1)]
    return [noise(steps, 3, 2), *weights, lengths, *states]


class Recurrence(LayerTest):
    def check_cell(self, op_type, *inputs, **attributes):
        outputs = 3 if op_type == "LSTM" else 2
        self.check(op_type, *inputs, outputs=outputs, hidden_size=5, **attributes)

    def test_both_directions_with_lengths(self):
        lengths = ints(2, 4, 0, dtype="i4")
        cells = [("RNN", {}), ("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1})]
        for (op_type, own), clip in itertools.product(cells, [{}, {"clip": 0.5}]):
            inputs = recurrent_inputs(op_type, 2, lengths=lengths)
            self.check_cell(op_type, *inputs, direction="bidirectional", **own, **clip)

    def test_the_batch_may_come_first(self):
        inputs = recurrent_inputs("LSTM", 2, lengths=ints(2, 4, 1, dtype="i4"))
        both = {"direction": "bidirectional"}
        y, *states = in_onnxruntime(*layer("LSTM", *inputs, outputs=3, hidden_size=5, **both))
        expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
        for index in 0, 5, 6:
            inputs[index] = inputs[index].swapaxes(0, 1).copy()
        self.check_cell("LSTM", *inputs, layout=1, expected=expected, **both)

    def test_no_steps_leave_the_state(self):
        inputs = recurrent_inputs("GRU", 1, steps=0)
        self.check_cell("GRU", *inputs, expected=[noise(0, 1, 3, 5), inputs[5]], claimed=False)

    def test_unusual_cells(self):
        inputs = recurrent_inputs("LSTM", 1)
        self.check_cell("LSTM", *inputs, noise(1, 15), direction="reverse")
        self.check_cell("LSTM", *inputs, input_forget=1)
        self.check_cell("RNN", *recurrent_inputs("RNN", 1), activations=["Relu"])

    def test_activations_take_their_numbers_in_order(self):
        self.check_cell(
            "LSTM",
            *recurrent_inputs("LSTM", 2),
            direction="bidirectional",
            activations=["HardSigmoid", "Softsign", "LeakyRelu", "Softplus", "ScaledTanh", "Elu"],
            activation_alpha=[0.3, 0.1, 0.7, 0.9],
            activation_beta=[0.4, 1.2],
        )

    def test_only_unusual_cells_limit_the_length(self):
        inputs = recurrent_inputs("GRU", 1, steps=3000)
        self.check_cell("GRU", *inputs, linear_before_reset=1, claimed=False)
        self.refuses("at most 2048", "GRU", *inputs, hidden_size=5)

    def test_lengths_are_checked(self):
        inputs = recurrent_inputs("GRU", 1, lengths=ints(1, 5, 2, dtype="i4"))
        self.refuses("a length", "GRU", *inputs, hidden_size=5)


def as_pairs(numbers):
    return np.stack([numbers.real, numbers.imag], -1).astype("f4")


class Spectra(LayerTest):
    def test_short_and_long_transforms_match_numpy(self):
        x = noise(2, 9, 3, 2)
        signal = x[..., 0] + 1j * x[..., 1]
        for length in 6, 13, 1030:
            cases = [
                (x, {}, as_pairs(np.fft.fft(signal, length, 1))),
                (x, {"inverse": 1}, as_pairs(np.fft.ifft(signal, length, 1))),
                (x[..., :1], {"onesided": 1}, as_pairs(np.fft.rfft(signal.real, length, 1))),
                (
                    x,
                    {"inverse": 1, "onesided": 1},
                    as_pairs(np.fft.irfft(signal, length, 1))[..., :1],
                ),
            ]
            for given, attributes, y in cases:
                inputs = given, Setting(length), Setting(1)
                self.check("DFT", *inputs, claimed=length < 1024, expected=[y], **attributes)

    def test_frames(self):
        signal, window = noise(2, 1000, 1), noise(400)
        frames = np.stack([signal[:, at : at + 400, 0] for at in range(0, 601, 160)], 1)
        expected = [as_pairs(np.fft.rfft(frames * window))]
        self.check("STFT", signal, Setting(160), window, expected=expected)
        self.refuses("'frame_step' is 0", "STFT", signal, Setting(0), window)

    def test_a_speech_filter_bank(self):
        sizes = Setting(80), Setting(400), Setting(16000)
        self.check(
            "MelWeightMatrix", *sizes, Setting(20, "f4"), floats(7600)[0, ...], claimed=False
        )


if __name__ == "__main__":
    unittest.main()
