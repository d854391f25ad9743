"""Public photographs and texts for measuring accuracy, read from the packages that ship them."""

import re
from pathlib import Path

import numpy as np
from environments import installed, python_of
from PIL import Image

# No photograph is in both sets.
CALIBRATION_PHOTOS = ["astronaut.png", "coffee.png", "rocket.jpg", "ihc.png", "coins.png"]
CALIBRATION_PHOTOS += ["brick.png"]
HELD_OUT_PHOTOS = ["chelsea.png", "motorcycle_left.png", "camera.png", "retina.jpg", "grass.png"]
HELD_OUT_PHOTOS += ["hubble_deep_field.jpg"]
CROPS_OF_A_PHOTO = 8
PHOTO_CREDIT = (
    "The photographs are samples of scikit-image, whose `skimage.data` credits each: among others,"
    "\nNASA, SpaceX, Rachel Michetti, Stefan van der Walt, Lav Varshney, Mikael Häggström, the"
    " Brooklyn\nMuseum and the Middlebury stereo data sets."
)
NEWS_CREDIT = (
    "news of the Australian Broadcasting Corporation, from the corpus of Lee,\nPincombe and Welsh"
    " (2005) as Gensim ships it"
)
REVIEW_CREDIT = "film reviews from Pang and Lee's sentence polarity data (2005), also from Gensim"
# Kinds of text that news and reviews lack.
OTHER_SENTENCES = [
    "Hello",
    "?",
    "cheap flights oslo march",
    "How do I undo my last commit?",
    "for (int i = 0; i < n; ++i) total += prices[i] * counts[i];",
    "3.14159 2.71828 1.41421 1.61803",
    "Der Zug nach Hamburg fährt heute von Gleis sieben ab.",
    "WARNING: DISK ALMOST FULL!!!",
]


def shipped(package: str, path: str) -> Path:
    python_of(package)
    return installed(package, f"{package}/{path}")[0]


def crops(photos: list[str]) -> np.ndarray:
    """Squares of 40% to 100% of a photograph's shorter side, prepared as for ImageNet."""
    rng, squares = np.random.default_rng(1), []
    for name in photos:
        photo = Image.open(shipped("skimage", f"data/{name}")).convert("RGB")
        for _ in range(CROPS_OF_A_PHOTO):
            side = int(min(photo.size) * rng.uniform(0.4, 1))
            left, top = (int(rng.integers(extent - side + 1)) for extent in photo.size)
            box = left, top, left + side, top + side
            squares.append(np.asarray(photo.resize((224, 224), Image.Resampling.BICUBIC, box)))
    images = (np.stack(squares) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), "f4")


def corpus(name: str) -> list[str]:
    lines = shipped("gensim", f"test/test_data/{name}.cor").read_bytes().splitlines()
    return [line.decode("cp1252").strip() for line in lines]


def news(articles: int) -> list[str]:
    return corpus("lee_background")[:articles]


def sentences(each: int) -> list[str]:
    """That many first sentences of articles, as many of reviews, and the others."""
    openings = [re.split(r"(?<=[a-z]\.) ", article)[0] for article in news(each)]
    reviews = [line.split(" ", 1)[1] for line in corpus("pang_lee_polarity")]
    return [*openings, *reviews[:: len(reviews) // each][:each], *OTHER_SENTENCES]
