"""Unpickling a carry's roots. They share one memo, so each may refer into those before it."""

import gc
import io
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from afresh.pickling.at_hand import resolve
from afresh.pickling.file_guard import FileGuard
from afresh.pickling.names import is_namespace
from afresh.process.writers import never_freed

# The opcodes that call out to make an object, with how many operands each takes.
_MAKERS = {pickle.REDUCE: 2, pickle.NEWOBJ: 2, pickle.NEWOBJ_EX: 3, pickle.STACK_GLOBAL: 2}
_MAKERS[pickle.BINPERSID] = 1
# Those that call out to fill one, which they leave on top of the stack.
_FILLERS = (
    *(pickle.BUILD, pickle.APPEND, pickle.APPENDS),
    *(pickle.SETITEM, pickle.SETITEMS, pickle.ADDITEMS),
)


class Loader(pickle.Unpickler):
    """Quick, but after one root has failed it can load no other."""

    def __init__(self, data: bytes | bytearray, buffers: Iterable[bytearray]) -> None:
        self.buffers = iter(buffers)
        super().__init__(io.BytesIO(data), buffers=self.buffers)

    def persistent_load(self, reference: Any) -> Any:
        return resolve(reference)


@dataclass(eq=False)
class _Unmade:
    operands: list[Any]


class PatientLoader(pickle._Unpickler):
    """Goes on where a Loader has stopped. An object that fails costs only the roots that hold it.

    It is pickle's own Python implementation, whose opcodes can be wrapped.
    """

    stack: list[Any]
    memo: dict[int, Any]

    def __init__(self, data: bytearray, earlier: Loader, guard: FileGuard) -> None:
        super().__init__(io.BytesIO(data), buffers=earlier.buffers)
        self.memo = earlier.memo.copy()
        self.guard = guard
        self._errors: dict[int, BaseException] = {}  # by the id of the object that failed
        self._sound: dict[int, Any] = {}
        plain: dict[int, Any] = pickle._Unpickler.dispatch
        self.dispatch = {  # type: ignore[misc]
            **plain,
            **{code[0]: self._making(plain[code[0]], count) for code, count in _MAKERS.items()},
            **{code[0]: self._filling(plain[code[0]]) for code in _FILLERS},
            pickle.POP[0]: self._discarding(plain[pickle.POP[0]]),
        }

    def persistent_load(self, reference: Any) -> Any:
        return resolve(reference)

    def load(self) -> Any:
        """Raises the error of whatever part of this root has failed, now or earlier."""
        value = super().load()
        if error := self._error_within([value], {}):
            never_freed.append(value)
            raise error
        return value

    def close(self) -> None:
        """It is in a cycle, and would keep all that it has loaded alive until a collection."""
        vars(self).clear()

    def _error_within(self, waiting: list[Any], sound: dict[int, Any]) -> BaseException | None:
        """Skips the objects in `sound`, and adds to it if it finds nothing."""
        seen = {}
        while waiting and self._errors:
            if id(obj := waiting.pop()) in self._errors:
                return self._errors[id(obj)]
            if id(obj) not in seen and id(obj) not in sound and not is_namespace(obj):
                seen[id(obj)] = obj
                waiting += gc.get_referents(obj)
        sound |= seen
        return None

    def _fail(self, obj: Any, error: BaseException) -> None:
        never_freed.append(obj)  # half made, it must not be finalised
        self._errors.setdefault(id(obj), error)

    def _attempt(self, opcode: Callable[[Any], None]) -> BaseException | None:
        try:
            opcode(self)
        except (Exception, SystemExit) as error:
            return self.guard.take_refusal() or error
        return self.guard.take_refusal()

    def _making(self, opcode: Callable[[Any], None], count: int) -> Callable[[Any], None]:
        def make(_: object) -> None:
            depth, operands = len(self.stack) - count, self.stack[-count:]
            if error := self._error_within(operands[:], self._sound) or self._attempt(opcode):
                self.stack[depth:] = [_Unmade(operands)]
                self._fail(self.stack[-1], error)

        return make

    def _filling(self, opcode: Callable[[Any], None]) -> Callable[[Any], None]:
        def fill(_: object) -> None:
            inherited = self._error_within(self.stack[-1:], self._sound)
            own = self._attempt(opcode)
            if error := inherited or own:
                self._fail(self.stack[-1], error)

        return fill

    def _discarding(self, opcode: Callable[[Any], None]) -> Callable[[Any], None]:
        def discard(_: object) -> None:
            # The result of `set_state(obj, state)`, a reduction's sixth part, is thrown away.
            if self.stack and type(unmade := self.stack[-1]) is _Unmade:
                self._fail(unmade.operands[1][0], self._errors[id(unmade)])
            opcode(self)

        return discard
