"""Pillow's pixels. An image's own pickling would drop its file, its format and its other frames."""

from typing import Any

from PIL import Image

from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes

_PIXELS: type = type(Image.new("1", (1, 1)).im)


def _pixels(
    mode: str, size: tuple[int, int], data: bytes, palette: tuple[str, bytes] | None
) -> Any:
    pixels: Any = Image.frombytes(mode, size, data).im
    if palette:
        try:
            pixels.putpalette(palette[0], *palette)
        except TypeError:  # before Pillow 10.4
            pixels.putpalette(*palette)
    return pixels


def _as_mode(mode: str, pixels: Any) -> Any:
    """The same bytes. Mode "1" has one for each pixel, which converting would make 0 or 255."""
    copy: Any = Image.new(mode, pixels.size).im
    copy.paste(pixels, (0, 0, *pixels.size))
    return copy


def _reduce_pixels(pixels: Any) -> Reduced:
    if pixels.mode == "1" and any(pixels.histogram()[1:255]):
        return _as_mode, ("1", _as_mode("L", pixels))
    palette = None
    if pixels.mode in ("P", "PA"):
        mode = pixels.getpalettemode()
        palette = mode, pixels.getpalette(mode, mode)
    return _pixels, (pixels.mode, pixels.size, Image.Image()._new(pixels).tobytes(), palette)


def _start_drawing(drawing: Any, attributes: dict[str, Any]) -> None:
    vars(drawing).update(attributes)
    drawing.draw = vars(Image)["core"].draw(drawing.im, drawing.mode != drawing.im.mode)


class Pillow(Adapter):
    module = "PIL.Image"

    def handles(self, cls: type) -> bool:
        return cls is _PIXELS or any(base.__module__ == "PIL.ImageDraw" for base in cls.__mro__)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if type(obj) is _PIXELS:
            return _reduce_pixels(obj)
        return by_attributes(obj, vars(obj) | {"draw": None}, _start_drawing)


ADAPTER = Pillow()
