"""MXNet's losses, for single calls and along short training runs."""

import json
from pathlib import Path
from typing import Any

import mxnet as mx
from mxnet import gluon

STEPS = 20
BATCH = 6

RUNS: list[tuple[str, dict[str, float]]] = [
    ("sgd", {"learning_rate": 0.05}),
    ("sgd", {"learning_rate": 0.02, "momentum": 0.9, "wd": 0.01, "clip_gradient": 0.5}),
    ("nag", {"learning_rate": 0.02, "momentum": 0.9}),
    ("adam", {"learning_rate": 0.01, "wd": 0.01}),
    ("rmsprop", {"learning_rate": 0.005, "wd": 0.01, "clip_gradient": 0.5}),
    ("adagrad", {"learning_rate": 0.05, "wd": 0.01}),
]


def write_runs(folder: Path, net: Any) -> None:
    mx.random.seed(2)
    images = mx.nd.random.normal(shape=(4, BATCH, 2, 4, 4))
    labels = mx.nd.random.uniform(0, 3, shape=(4, BATCH)).floor()
    mx.nd.save(str(folder / "batches.params"), [images, labels])
    loss = gluon.loss.SoftmaxCrossEntropyLoss()
    net[5].bias.lr_mult = 2
    net[5].weight.wd_mult = 3
    lines = []
    for optimizer, settings in RUNS:
        net.load_parameters(str(folder / "net.params"))
        trainer = gluon.Trainer(net.collect_params(), optimizer, dict(settings))
        means = []
        for step in range(STEPS):
            with mx.autograd.record():
                losses = loss(net(images[step % 4]), labels[step % 4])
            losses.backward()
            trainer.step(BATCH)
            means.append(round(float(losses.mean().asscalar()), 7))
        lines.append(json.dumps({"optimizer": optimizer, "settings": settings, "losses": means}))
    (folder / "training.jsonl").write_text("\n".join(lines) + "\n")


def write_losses(folder: Path) -> None:
    mx.random.seed(3)
    a, b, c = (mx.nd.random.normal(shape=(4, 3)) for _ in range(3))
    shares, classes = mx.nd.softmax(b), mx.nd.array([2, 0, 1, 1])
    signs, weights = mx.nd.array([1, -1, -1, 1]), mx.nd.array([[1], [0], [2], [0.5]])
    loss = gluon.loss
    arrays = {"a": a, "b": b, "c": c, "classes": classes, "signs": signs, "weights": weights}
    arrays |= {
        "l1": loss.L1Loss()(a, b),
        "l2": loss.L2Loss(weight=3)(a, b, weights),
        "huber": loss.HuberLoss(rho=0.7)(a, b),
        "softmax": loss.SoftmaxCELoss()(a, classes, weights),
        "softmax_dense": loss.SoftmaxCELoss(sparse_label=False)(a, shares),
        "sigmoid": loss.SigmoidBCELoss()(a, shares),
        "from_sigmoid": loss.SigmoidBCELoss(from_sigmoid=True)(mx.nd.sigmoid(a), shares),
        "kl": loss.KLDivLoss(from_logits=False)(a, shares),
        "hinge": loss.HingeLoss()(a, b.sign()),
        "triplet": loss.TripletLoss()(a, b, c),
        "cosine": loss.CosineEmbeddingLoss(margin=-0.9)(a, b, signs)[:, 0],
    }
    mx.nd.save(str(folder / "losses.params"), arrays)
