"""Gluon's transforms of images, which have their channels last."""

from cases import Case, Input, call, forward_only, x


def photo(*shape: int) -> Input:
    count = shape[-3] * shape[-2] * shape[-1] * (shape[0] if len(shape) == 4 else 1)
    return Input(shape, values=tuple(i * i * 29 % 256 for i in range(count)), dtype="uint8")


def cases() -> list[Case]:
    resizing = [
        call("_image_resize", image, size=size, interp=interp)
        for image in (x(4, 6, 1), photo(4, 6, 1))
        for size in ((7, 5), (4, 3), (3, 2), (4, 6))
        for interp in range(5)
    ]
    return forward_only(
        *resizing,
        call("_image_resize", photo(2, 3, 5, 3), size=2, keep_ratio=True),
        call("_image_resize", x(5, 3, 3), size=2, keep_ratio=True),
        call("_image_resize", x(2, 2, 3, 1), size=3),
        call("_image_crop", photo(4, 5, 3), x=3, y=0, width=2, height=1),
    ) + [call("_image_crop", x(2, 4, 5, 3), x=1, y=2, width=3, height=2)]
