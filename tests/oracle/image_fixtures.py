#!/usr/bin/env python3
"""Writes tiny images of many kinds into tests/fixtures/images, with what Pillow makes of them."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

FOLDER = Path(__file__).parents[1] / "fixtures" / "images"
ORIENTATION = 0x112


def turned(orientation: int, endian: str = ">") -> dict[str, Any]:
    exif = Image.Exif()
    exif.endian = endian
    exif[ORIENTATION] = orientation
    return {"exif": exif}


def main() -> None:
    color = Image.fromarray(np.random.default_rng(0).integers(0, 256, (5, 7, 3), dtype="u1"))
    gray, palette = color.convert("L"), color.quantize(16)
    translucent = Image.merge("RGBA", (*color.split(), gray))
    files: dict[str, tuple[Image.Image, dict[str, Any]]] = {
        f"turned{i}.png": (color, turned(i, "<>"[i % 2])) for i in range(1, 9)
    }
    files |= {
        "turned.jpg": (color, turned(6)),
        "turned.webp": (color, turned(8) | {"lossless": True}),
        "progressive.jpg": (color, {"progressive": True}),
        "gray.jpg": (gray, {}),
        "inks.jpg": (color.convert("CMYK"), {}),
        "lossy.webp": (color, {}),
        "translucent.webp": (translucent, {"lossless": True}),
        "palette.png": (palette, {"bits": 4, "transparency": 0}),
        "translucent.png": (translucent, {}),
        "gray.png": (gray.convert("LA"), {}),
        "bits.png": (gray.convert("1"), {}),
        "bad_profile.png": (color, {"icc_profile": b"no profile"}),
        "color.bmp": (color, {}),
        "palette.bmp": (palette, {}),
        "bits.bmp": (gray.convert("1"), {}),
        "translucent.bmp": (translucent, {}),
    }
    FOLDER.mkdir(exist_ok=True)
    expected = {}
    for name, (image, options) in files.items():
        image.save(FOLDER / name, **options)
        upright = ImageOps.exif_transpose(Image.open(FOLDER / name))
        expected[name] = np.asarray(upright.convert("RGB"))
    np.savez_compressed(FOLDER / "expected.npz", **expected)


if __name__ == "__main__":
    main()
