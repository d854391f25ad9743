"""Checks imported models against PyTorch. It needs torch, transformers, timm, onnx and onnxscript.

compare_with_pytorch.py BUILD                 architectures from both exporters, and fine-tuning
compare_with_pytorch.py --write-fixtures      the small models of tests/fixtures/onnx
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from torch import nn

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/onnx"
SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, data):
        mask = {} if data.is_floating_point() else {"attention_mask": (data > 99).long()}
        result = self.model(data, **mask)
        return result if isinstance(result, torch.Tensor) else result[0]


def configured(kind, **settings):
    model_class = getattr(transformers, kind)
    return lambda: model_class(model_class.config_class(**settings))


def tokens():
    return [torch.randint(3, 999, shape) for shape in ((3, 9), (1, 24))]


def floats(*shapes):
    return lambda: [torch.randn(shape) for shape in shapes]


IMAGES = floats((2, 3, 98, 84), (1, 3, 70, 56))
# Each with two inputs, whose differing axes stay open.
ARCHITECTURES = {
    "llama": (configured("LlamaModel", num_key_value_heads=2, use_cache=False, **SMALL), tokens),
    "roberta": (configured("RobertaModel", **SMALL), tokens),
    "deberta": (configured("DebertaV2Model", relative_attention=True, **SMALL), tokens),
    "dinov2": (configured("Dinov2Model", **SMALL), IMAGES),
    "wav2vec": (configured("Wav2Vec2Model", **SMALL), floats((2, 6000), (1, 4000))),
    "segformer": (
        configured("SegformerForSemanticSegmentation", depths=[1] * 4),
        floats((2, 3, 128, 64), (1, 3, 64, 96)),
    ),
    "convnext": (lambda: timm.create_model("convnext_atto"), IMAGES),
    "mobilenet": (lambda: timm.create_model("mobilenetv3_small_050"), IMAGES),
    "swin": (
        lambda: timm.create_model("swin_tiny_patch4_window7_224", depths=(2, 1, 1, 1)),
        floats((2, 3, 224, 224), (1, 3, 224, 224)),
    ),
}


def export(model, file, data, open_axes, dynamo, **settings):
    if dynamo:
        settings["dynamic_shapes"] = (dict.fromkeys(open_axes, torch.export.Dim.DYNAMIC),)
    else:
        settings["dynamic_axes"] = {"data": {axis: f"axis{axis}" for axis in open_axes}}
    names = {"input_names": ["data"], "output_names": ["scores"]}
    torch.onnx.export(
        model.eval(), (data,), file, dynamo=dynamo, verbose=False, **names, **settings
    )


def parton(*words):
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_architecture(build, folder, name, dynamo):
    make, make_inputs = ARCHITECTURES[name]
    model, (first, second) = FirstOutput(make()), make_inputs()
    open_axes = [axis for axis in range(first.ndim) if first.shape[axis] != second.shape[axis]]
    export(model, folder / "net.onnx", first, open_axes, dynamo)
    command = build / "tools/parton"
    words = [folder / "net.onnx", "--input", f"data={folder}/data.npy"]
    errors = []
    for data in (first, second):
        np.save(folder / "data.npy", data)
        expected = model(data).detach().numpy()
        for backend in ([], ["--backend", "hpu", "--option", "strict=true"]):
            parton(command, "run", *words, *backend, "--output", folder / "y.npz")
            errors.append(
                abs(np.load(folder / "y.npz")["output0"] - expected).max() / abs(expected).max()
            )
    report = parton(command, "optimize", *words, *backend, "--output", folder / "net")
    print(f"{name}, {'dynamo' if dynamo else 'TorchScript'}: off by {max(errors):.1e}", flush=True)
    return max(errors) < 1e-4 and " in 1 subgraph:" in report


def fine_tune(model, file, data, labels):
    """Exports the model, and gives its arrays after one step, in float64, as train_step.h takes it.

    The moving variance is left out: PyTorch's is that of a sample, and ONNX's that of a population.
    """
    export(model, file, data, [0] if data.ndim > 2 else [0, 1], False, do_constant_folding=False)
    model.double().train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scores = model(data.double() if data.is_floating_point() else data)
    nn.functional.cross_entropy(scores, labels).backward()
    optimizer.step()
    return {
        name: array.numpy()
        for name, array in model.state_dict().items()
        if not name.endswith(("running_var", "num_batches_tracked"))
    }


def check_fine_tuning(build, folder):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    before = {name: array.clone().numpy() for name, array in model.state_dict().items()}
    data, labels = torch.randn(8, 3, 96, 96), torch.randint(1000, (8,))
    np.savez(folder / "batch.npz", data=data, labels=labels)
    expected = fine_tune(model, folder / "net.onnx", data, labels)
    errors = []
    for backend in ([], ["hpu"]):
        files = (folder / name for name in ("net.onnx", "batch.npz", "tuned.npz"))
        parton(build / "tests/train_step", *files, *backend)
        tuned = np.load(folder / "tuned.npz")
        errors.append(
            max(
                np.linalg.norm(tuned[name] - array) / np.linalg.norm(array - before[name])
                for name, array in expected.items()
            )
        )
        print(f"fine-tuning ResNet-18 {backend}: an update is off by at most {errors[-1]:.1e}")
    return max(errors) < 1e-2


class SmallResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.PReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = timm.models.resnet.BasicBlock(8, 8)
        self.head = nn.Linear(8, 5)

    def forward(self, data):
        return self.head(self.block(self.stem(data)).mean((2, 3)))


class SmallEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(160, 8), nn.Parameter(torch.randn(16, 8))
        self.mix, self.norm, self.head = nn.Linear(8, 24), nn.LayerNorm(8), nn.Linear(8, 5)

    def forward(self, data):
        batch, length = data.shape
        x = self.words(data) + self.positions[:length]
        heads = self.mix(x).reshape(batch, length, 3, 2, 4).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = self.norm(x + nn.functional.gelu(mixed.transpose(1, 2).reshape(batch, length, -1)))
        return self.head(x[:, -1])


def write_fixtures():
    labels = torch.tensor([4, 0, 2, 2])
    for name, model, data in (
        ("resnet", SmallResNet(), torch.randn(4, 3, 12, 12)),
        ("encoder", SmallEncoder(), torch.randint(160, (4, 7))),
    ):
        scores = model.eval()(data).detach()
        tuned = fine_tune(model, FIXTURES / f"{name}.onnx", data, labels)
        tuned = {key: array.astype("f4") for key, array in tuned.items()}
        np.savez(FIXTURES / f"{name}.npz", data=data, labels=labels, scores=scores, **tuned)


def main():
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    if sys.argv[1:] == ["--write-fixtures"]:
        return write_fixtures()
    build = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        passed = [check_fine_tuning(build, Path(scratch))] + [
            check_architecture(build, Path(scratch), name, dynamo)
            for name in ARCHITECTURES
            for dynamo in (False, True)
        ]
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
