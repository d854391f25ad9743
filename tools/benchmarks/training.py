"""The training part of tools/bench: a step of SGD, against PyTorch's and MXNet's."""

import argparse

import contest
from contest import LOSS_TOLERANCE, Contest
from tables import print_leads, print_leads_header, print_peers

NETS = {
    "dense": "Dense(10) on 784 inputs, batch 128",
    "mlp": "MLP 784-256-128-10, batch 128",
    "lenet": "LeNet, batch 128",
    "resnet18": "ResNet-18, 16x3x64x64",
    "mobilenetv2": "MobileNetV2, 16x3x64x64",
}
MODES = {
    "torch": "eager, channels-last",
    "mxnet": "hybridized with `static_alloc` and `static_shape`",
}


def training(nets: list[str], args: argparse.Namespace) -> None:
    print(
        "\n## Training\n\nMilliseconds for a step of SGD. All start from the same weights and"
        f" batch, and their first losses\nagree within {LOSS_TOLERANCE:g} of the largest."
    )
    peers = [name for name in MODES if name in args.peers]
    print_leads_header("net", peers, args)
    rows: list[Contest] = []
    for net in nets:
        alike = [contest.training(net, threads, peers, args) for threads in args.threads]
        rows += alike
        print_leads(NETS[net], alike, peers)
    print_peers(rows, {name: MODES[name] for name in peers})
