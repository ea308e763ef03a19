"""A trial's value or error on its way back, converted by the same rules as in a reset.

The two differences: a model is kept, and device arrays of any size move to host memory.
"""

import ctypes
import io
import pickle
import threading
from dataclasses import dataclass, field
from typing import Any

from afresh import adapters
from afresh.carry.names import Names
from afresh.carry.packer import Fate, Holdings, Packer, Terms, at_hand
from afresh.carry.survey import Survey
from afresh.carry.walker import deep_recursion

_unpacking = threading.RLock()  # at_hand is one for the whole process


class _ResultPacker(Packer):
    def keeps(self, obj: object) -> bool:
        is_array = hasattr(type(obj), "__dlpack__") and not hasattr(type(obj), "assign")
        self.fate.last |= not is_array
        return not is_array

    def move(self, size: int, *, on_device: bool, to: str) -> None:
        super().move(size, on_device=False, to=to)


@dataclass
class Parcel:
    stream: bytes
    buffers: list[bytearray]
    regions: list[tuple[tuple[Any, ...], bytes]]
    class_numbers: dict[str, int]  # of the classes that both sides have, in their common list
    starts_a_framework: bool
    classes: dict[str, type] = field(default_factory=dict)

    @classmethod
    def pack(cls, value: object, shared_classes: list[type]) -> "Parcel":
        names = Names(set())
        names.classes.update({names.class_name(shared): shared for shared in shared_classes})
        numbers = {names.anchor(shared) or "": n for n, shared in enumerate(shared_classes)}
        survey, fate = Survey(names, []), Fate()
        with deep_recursion():
            survey.visit(value)
            packer = _ResultPacker(Terms(survey, Holdings(classes=set(numbers))))
            packer.pack(value, fate)
        stream = b"".join(packer.pieces)
        return cls(
            stream,
            [bytearray(buffer.raw()) for buffer in packer.buffers],
            [
                (r.recipe, bytes((ctypes.c_char * r.size).from_address(r.address)))
                for r in packer.regions
            ],
            {name: number for name, number in numbers.items() if name.encode() in stream},
            fate.last,
        )

    def address_to(self, shared_classes: list[type]) -> None:
        """Makes instances come out as instances of the receiver's own classes."""
        self.classes = {name: shared_classes[number] for name, number in self.class_numbers.items()}

    def unpack(self) -> tuple[Any, list[str]]:
        """Returns the value, and any problems in putting it on a device."""
        regions = [recipe[0](*recipe[1:]) for recipe, _ in self.regions]
        for (_, address), (_, data) in zip(regions, self.regions, strict=True):
            ctypes.memmove(address, data, len(data))
        with _unpacking:
            before = at_hand.regions, at_hand.classes
            at_hand.regions, at_hand.classes = regions, self.classes
            try:
                value = pickle.load(io.BytesIO(self.stream), buffers=self.buffers)
            finally:
                at_hand.regions, at_hand.classes = before
            active = adapters.active() if self.starts_a_framework else []
            return value, [problem for adapter in active for problem in adapter.finish()]
