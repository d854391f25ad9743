"""The peers, and the virtual environments that hold them."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from turns import Missing, output_of

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "parton"


@dataclass(frozen=True)
class Peer:
    title: str
    mode: str
    environment: str = ""  # By default, that of tools/python.
    packages: tuple[str, ...] = ()  # As name==version, with any flags for pip.
    fallback: str = ""  # An environment variable for a second try, if its outputs are wrong.


# Without their dependencies, which are telemetry, a model downloader and a second PyTorch.
LIGHT = ("--no-deps", "numpy==2.3.5")
# Built here, as a binary that suits any processor is several times slower.
LLAMA_BUILD = (
    "--no-binary=llama-cpp-python",
    "--no-cache-dir",
    "--config-settings=cmake.define.GGML_NATIVE=ON",
    "--config-settings=cmake.define.LLAVA_BUILD=OFF",
    "--config-settings=cmake.define.CMAKE_PROJECT_llama.cpp_INCLUDE="
    + str(Path(__file__).resolve().with_name("llama_only.cmake")),
)

PEERS = {
    "onnxruntime": Peer("ONNX Runtime", "all graph optimizations"),
    "openvino": Peer(
        "OpenVINO", "latency mode, held to float32", "peers-venv", (*LIGHT, "openvino==2026.5.1")
    ),
    "mxnet": Peer(
        "MXNet",
        "a bound executor with the MKLDNN subgraph backend",
        fallback="MXNET_DISABLE_MKLDNN_FUSE_CONV_SUM=1",
    ),
    "torch": Peer(
        "PyTorch",
        "channels-last, traced, `torch.jit.freeze` and `optimize_for_inference`",
        "torch-venv",
        # The last three load pretrained models, here and in tests/pretrained.
        ("numpy", "torch==2.13.0", "transformers==5.27.1", "timm==1.0.32", "safetensors==0.8.0"),
    ),
    "ncnn": Peer(
        "ncnn",
        "converted from ONNX by pnnx, with fp16 and bf16 off",
        "peers-venv",
        (*LIGHT, "ncnn==1.0.20261020", "pnnx==20261020"),
    ),
    "llama_cpp": Peer(
        "llama.cpp of llama-cpp-python",
        "built for this machine, with `llama_decode` called directly",
        "llama-venv",
        (*LLAMA_BUILD, "llama_cpp_python==0.3.38", "gguf==0.19.0"),
    ),
}
# What is installed like a peer, and is not timed.
SUPPLIES = {
    "torch_onnx": Peer(
        "PyTorch's ONNX exporter",
        "for the hub's models",
        "torch-venv",
        (*PEERS["torch"].packages, "onnx==1.24.0", "onnxscript==0.7.2"),
    ),
    "nncf": Peer(
        "NNCF",
        "OpenVINO's quantizer",
        "peers-venv",
        (
            *PEERS["openvino"].packages,
            "nncf==3.4.0",
            "networkx==3.6.1",
            "packaging==26.4",
            "psutil==7.2.2",
            "rich==15.0.0",
            "safetensors==0.8.0",
            "scipy==1.17.1",
            "tabulate==0.10.0",
        ),
    ),
    "skimage": Peer(
        "scikit-image", "for its photographs", "peers-venv", (*LIGHT, "scikit_image==0.26.0")
    ),
    "gensim": Peer("Gensim", "for its texts", "peers-venv", (*LIGHT, "gensim==4.4.0")),
}
INSTALLABLE = PEERS | SUPPLIES


def installed(name: str, pattern: str) -> list[Path]:
    return sorted(
        (CACHE / INSTALLABLE[name].environment).glob(f"lib/python*/site-packages/{pattern}")
    )


@cache
def install(name: str) -> Path | Missing:
    """Keeps an environment that is there, so it may come from conda, or hold a `+cpu` build."""
    peer = INSTALLABLE[name]
    if not peer.environment:
        return Path(sys.executable)
    python = CACHE / peer.environment / "bin/python"
    pins = [word.replace("==", "-") for word in peer.packages if "==" in word]
    if not all(installed(name, f"{pin}[.+]*-info") for pin in pins):
        print(f"installing {peer.title} in {CACHE / peer.environment}", file=sys.stderr)
        try:
            if not python.exists():
                output_of(sys.executable, "-m", "venv", CACHE / peer.environment)
            output_of(python, "-m", "pip", "install", "--disable-pip-version-check", *peer.packages)
        except Missing as reason:
            return Missing(f"it does not install: {reason}")
    return python


def python_of(name: str) -> Path:
    python = install(name)
    if isinstance(python, Missing):
        raise python
    return python
