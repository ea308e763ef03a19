"""Pillow's pixels. An image's own pickling would drop its file, its format and its other frames."""

import functools
import io
from typing import Any

from PIL import Image

from afresh import _native
from afresh.adapters.buffers import lent_bytes
from afresh.adapters.pointers import first_field, peek_words, word_at
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import by_attributes

_PIXELS: type = type(Image.new("1", (1, 1)).im)
_FIELDS = 32  # of Pillow's struct, among which its table of rows is looked for
# The bytes of a pixel, in the modes in which `fromarray` and `frombuffer` make no copy.
_SHARING = {"L": 1, "P": 1, "I;16": 2, "I;16L": 2, "I;16B": 2, "RGBX": 4, "RGBA": 4, "CMYK": 4}

_Palette = tuple[str, bytes] | None


def _tables_of_rows(mode: str) -> set[int]:
    memory = bytearray(_SHARING[mode])
    specimen = Image.frombuffer(mode, (1, 1), memory, "raw", mode, 0, 1).im
    fields, first_row = peek_words(first_field(specimen), _FIELDS), _native.buffer_address(memory)
    return {index for index, field in enumerate(fields) if peek_words(field, 1) == (first_row,)}


@functools.cache
def _table_of_rows() -> int:
    """Pillow does not tell where the pixels are. Only one of its tables serves every mode."""
    return min(_tables_of_rows("L") & _tables_of_rows("RGBA"))


def _lent_memory(pixels: Any, carry: Carry) -> tuple[object, int] | None:
    """If the rows lie in an array that crosses: a buffer on them, and the step between two."""
    width, height = pixels.size
    if pixels.mode not in _SHARING or not (width and height):
        return None
    rows, row = word_at(first_field(pixels), _table_of_rows()), width * _SHARING[pixels.mode]
    first, last = word_at(rows), word_at(rows, height - 1)
    step = word_at(rows, 1) - first if height > 1 else row
    if last != first + step * (height - 1):
        return None
    memory = lent_bytes(min(first, last), abs(step) * height, carry)
    return (memory, step) if memory else None


def _palette_of(pixels: Any) -> _Palette:
    mode = pixels.getpalettemode()
    try:
        return mode, pixels.getpalette(mode, mode)
    except TypeError:  # since Pillow 13.1
        return mode, pixels.getpalette(mode)


def _with_palette(pixels: Any, palette: _Palette) -> Any:
    if palette:
        try:
            pixels.putpalette(palette[0], *palette)
        except TypeError:  # before Pillow 10.4
            pixels.putpalette(*palette)
    return pixels


def _pixels(mode: str, size: tuple[int, int], data: bytes, palette: _Palette) -> Any:
    return _with_palette(Image.frombytes(mode, size, data).im, palette)


def _shared_pixels(
    mode: str, size: tuple[int, int], memory: Any, step: int, palette: _Palette
) -> Any:
    image = Image.frombuffer(mode, size, memory, "raw", mode, abs(step), 1 if step > 0 else -1)
    return _with_palette(image.im, palette)


def _as_mode(mode: str, pixels: Any) -> Any:
    """The same bytes. Mode "1" has one for each pixel, which converting would make 0 or 255."""
    copy: Any = Image.new(mode, pixels.size).im
    copy.paste(pixels, (0, 0, *pixels.size))
    return copy


def _reduce_pixels(pixels: Any, carry: Carry) -> Reduced:
    if pixels.mode == "1" and any(pixels.histogram()[1:255]):
        return _as_mode, ("1", _as_mode("L", pixels))
    palette = _palette_of(pixels) if pixels.mode in ("P", "PA") else None
    if lent := _lent_memory(pixels, carry):
        return _shared_pixels, (pixels.mode, pixels.size, *lent, palette)
    return _pixels, (pixels.mode, pixels.size, Image.Image()._new(pixels).tobytes(), palette)


def _start_drawing(drawing: Any, attributes: dict[str, Any]) -> None:
    vars(drawing).update(attributes)
    drawing.draw = vars(Image)["core"].draw(drawing.im, drawing.mode != drawing.im.mode)


def _is_font(cls: type) -> bool:
    return (cls.__module__, cls.__name__) == ("PIL.ImageFont", "FreeTypeFont")


def _load_font(font: Any, attributes: dict[str, Any]) -> None:
    """Its own pickling would read the stream that it came from again, from the end."""
    options = (attributes[name] for name in ("size", "index", "encoding", "layout_engine"))
    type(font).__init__(font, io.BytesIO(attributes["font_bytes"]), *options)
    vars(font).update(attributes, font=font.font)


class Pillow(Adapter):
    module = "PIL.Image"

    def handles(self, cls: type) -> bool:
        is_drawing = any(base.__module__ == "PIL.ImageDraw" for base in cls.__mro__)
        return cls is _PIXELS or is_drawing or _is_font(cls)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if type(obj) is _PIXELS:
            return _reduce_pixels(obj, carry)
        if _is_font(type(obj)):
            is_in_memory = "font_bytes" in vars(obj)
            state = vars(obj) | {"font": None}
            return by_attributes(obj, state, _load_font) if is_in_memory else None
        return by_attributes(obj, vars(obj) | {"draw": None}, _start_drawing)


ADAPTER = Pillow()
