"""What a frame's code says of the `with` block that it is entering, and how to skip that block.

The compiler gives each way out of a block its own call of __exit__: the end, and each `break`,
`continue` and `return`. So the process that has not run the block need only jump to the call that
its fork has reached. For that moment the block's first instructions are overwritten by a detour.
"""

import bisect
import dis
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from afresh.pickling.names import names_in

_UNIT = 2  # bytes in an instruction
_JUMP_UNITS = 3
_ENTERING = "SETUP_WITH", "BEFORE_WITH"
_SUSPENDING = "YIELD_VALUE", "YIELD_FROM"
_SWAPS = "SWAP", "ROT_TWO"  # they put a returned value beneath __exit__
_PREFIXES = "EXTENDED_ARG", "PRECALL"
_JUMPS = (*dis.hasjrel, *dis.hasjabs)
_ENDING = (
    *("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"),
    *("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"),
)
# How each changes Python 3.10's stack of blocks. A handler takes its block's place there.
_NESTING = {
    **dict.fromkeys(("SETUP_WITH", "SETUP_ASYNC_WITH", "SETUP_FINALLY"), 1),
    **dict.fromkeys(("POP_BLOCK", "POP_EXCEPT", "END_ASYNC_FOR"), -1),
}
_CHECKED_LOADS = "LOAD_FAST_CHECK", "LOAD_FAST_AND_CLEAR"


def _assemble(*instructions: tuple[str, int]) -> bytes:
    return bytes(byte for name, argument in instructions for byte in (dis.opmap[name], argument))


def _effect(instruction: dis.Instruction, *, jump: bool) -> int:
    if instruction.opname == "RETURN_GENERATOR":  # its first send() pushes a value
        return 1
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _names_of(instruction: dis.Instruction) -> Iterator[str]:
    value = instruction.argval
    if type(value) is CodeType:
        yield from names_in(value).union(value.co_freevars)
    elif instruction.opcode not in dis.hasconst:
        yield from (
            name for name in (value if type(value) is tuple else [value]) if type(name) is str
        )


class Listing:
    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self.instructions = list(bytecode)
        self.handlers: list[Any] = getattr(bytecode, "exception_entries", [])  # since Python 3.11
        self._offsets = [instruction.offset for instruction in self.instructions]

    def index_at(self, offset: int) -> int:
        """A frame may point into the cache after its instruction, or at a prefix before it."""
        index = bisect.bisect_right(self._offsets, offset) - 1
        while self.instructions[index].opname in _PREFIXES:
            index += 1
        return index

    def handler_of(self, offset: int) -> int | None:
        return next((h.target for h in self.handlers if h.start <= offset < h.end), None)

    def _follow(
        self, starts: list[tuple[int, int]], effect: Callable[..., int], until: int | None = None
    ) -> dict[int, int]:
        """A stack's size before each instruction that the starts lead to, by its offset.

        Each start is an offset and the size there. A path ends where the size is `until`.
        """
        found: dict[int, int] = {}
        waiting = starts.copy()
        while waiting:
            offset, size = waiting.pop()
            for index in range(bisect.bisect_left(self._offsets, offset), len(self._offsets)):
                instruction = self.instructions[index]
                if size == until or instruction.offset in found:
                    break
                found[instruction.offset] = size
                if instruction.opcode in _JUMPS:
                    waiting.append((instruction.argval, size + effect(instruction, jump=True)))
                if instruction.opname in _ENDING:
                    break
                size += effect(instruction, jump=False)
        return found

    @functools.cached_property
    def heights(self) -> dict[int, int]:
        """Of the stack before each instruction, by its offset."""
        starts = [(0, int(self.instructions[0].opname == "GEN_START"))]
        starts += [(h.target, h.depth + h.lasti + 1) for h in self.handlers]
        return self._follow(starts, _effect)

    def within_block(self, start: int) -> list[dis.Instruction]:
        """On Python 3.10. It is no range, since a `return` brings in a copy of each `finally`."""
        depths = self._follow([(start, 1)], lambda i, jump: _NESTING.get(i.opname, 0), until=0)
        return [instruction for instruction in self.instructions if instruction.offset in depths]

    def height_beneath(self, offset: int) -> int:
        """How much of the stack is sure to be intact while that instruction is under way."""
        instruction = self.instructions[self.index_at(offset)]
        before = self.heights.get(instruction.offset, 0)
        if instruction.opname == "FOR_ITER":
            return before
        return max(0, min(before, before + _effect(instruction, jump=False)) - 1)


listing_of = functools.lru_cache(maxsize=64)(Listing)


def is_entering_a_block(code: CodeType, offset: int) -> bool:
    listing = listing_of(code)
    index = listing.index_at(offset)
    return (
        listing.instructions[index].opname in _ENTERING
        or listing.instructions[index - 1].opname == "LOAD_SPECIAL"  # since Python 3.14
    )


class Block:
    """For code that is calling __enter__ at `offset`."""

    def __init__(self, code: CodeType, offset: int) -> None:
        self.listing = listing = listing_of(code)
        index = listing.index_at(offset)
        self._entry, self.start = (
            listing.instructions[index],
            listing.instructions[index + 1].offset,
        )
        if self._entry.opname == "SETUP_WITH":
            self._body = listing.within_block(self.start)
        else:
            self._body = list(filter(self._is_within, listing.instructions))
        # A call of __enter__ has __exit__ and the manager beneath it already.
        self.height = listing.height_beneath(offset) - 2 * (self._entry.opname not in _ENTERING)

    def _is_within(self, instruction: dis.Instruction) -> bool:
        ours, handler = (
            self.listing.handler_of(self.start),
            self.listing.handler_of(instruction.offset),
        )
        passed = set()
        while handler not in (ours, None) and handler not in passed:
            passed.add(handler)
            handler = self.listing.handler_of(handler)
        return handler == ours

    @property
    def suspends(self) -> bool:
        return any(instruction.opname in _SUSPENDING for instruction in self._body)

    @property
    def names(self) -> set[str]:
        return {name for instruction in self._body for name in _names_of(instruction)}

    def is_taken_for_bound(self, name: str) -> bool:
        """Since Python 3.12, a load that the compiler has found safe would crash if it were not."""
        within = {instruction.offset for instruction in self._body}
        loads = (i for i in self.listing.instructions if "LOAD_FAST" in i.opname)
        unchecked = (i for i in loads if i.opname not in _CHECKED_LOADS and i.offset not in within)
        return sys.version_info >= (3, 12) and any(name in _names_of(i) for i in unchecked)

    def _way_out(self, exit_call: int) -> list[dis.Instruction]:
        """All that leads up to that call of __exit__, once the block's own work is done."""
        before = self.listing.instructions[: self.listing.index_at(exit_call)]
        steps, arguments = [], 0
        for instruction in reversed(before):
            if instruction.opname in (*_PREFIXES, "NOP"):
                continue
            if arguments == 3 and instruction.opname not in (*_SWAPS, "POP_BLOCK"):
                break
            arguments = min(3, arguments + 1)
            steps.append(instruction)
            if instruction.opname == "POP_BLOCK":
                break
        first = self.listing.index_at(steps[-1].offset)
        while before[first - 1].opname == "EXTENDED_ARG":
            first -= 1
        return before[first:]

    def returns_a_value(self, exit_call: int) -> bool:
        return any(instruction.opname in _SWAPS for instruction in self._way_out(exit_call))

    def detour_to(self, exit_call: int) -> bytes:
        """What __enter__ gives is taken for the returned value, if that way out has one."""
        detour = b"" if self.returns_a_value(exit_call) else _assemble(("POP_TOP", 0))
        gap = (self._way_out(exit_call)[0].offset - self.start - len(detour)) // _UNIT
        if gap <= _JUMP_UNITS:
            return detour + _assemble(("NOP", 0)) * gap
        high, middle, low = (gap - _JUMP_UNITS).to_bytes(_JUMP_UNITS, "big")
        return detour + _assemble(
            ("EXTENDED_ARG", high), ("EXTENDED_ARG", middle), ("JUMP_FORWARD", low)
        )

    def detour_raising(self, error: BaseException) -> tuple[bytes, object]:
        """With what __enter__ is to give. Unlike `raise`, it adds nothing to the traceback."""
        if self._entry.opname == "SETUP_WITH":
            parts = type(error), error, error.__traceback__
            return _assemble(("UNPACK_SEQUENCE", len(parts)), ("RERAISE", 0)), parts
        return _assemble(("RERAISE", 0)), error
