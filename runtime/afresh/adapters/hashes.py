"""hashlib's MD5, SHA-1 and SHA-2, whose running state OpenSSL keeps in one flat struct.

Neither has a call that gives it out. It is found in a specimen, and every use of it is checked by
comparing digests. Any other hash is kept only if the host has it unchanged.
"""

import _hashlib
import ctypes
import functools
from typing import Any

from afresh.adapters.pointers import WORD, peek, peek_words
from afresh.plugins.api import Adapter, Carry, Reduced

# The sizes of OpenSSL's MD5_CTX, SHA_CTX, SHA256_CTX and SHA512_CTX.
_STATE_SIZES = {"md5": 92, "sha1": 96, "sha224": 112, "sha256": 112, "sha384": 216, "sha512": 216}
_CONTEXT_WORDS = 9  # of an EVP_MD_CTX, at most
_MARK = b"too short for a block, so it waits"


def _follow(address: int, offsets: tuple[int, ...]) -> int:
    for offset in offsets:
        (address,) = peek_words(address + offset, 1)
    return address


def _new(name: str, data: bytes = b"") -> Any:
    return _hashlib.new(name, data, usedforsecurity=False)


@functools.cache
def _way_to_state(name: str) -> tuple[int, int]:
    """The offsets of the pointers from the object to its context, and from there to its state."""
    mark = _MARK + name.encode()
    specimen = _new(name, mark)
    for outer in range(object.__basicsize__, type(specimen).__basicsize__, WORD):
        for inner in range(0, _CONTEXT_WORDS * WORD, WORD):
            address = _follow(id(specimen), (outer, inner))
            if mark in peek(address, _STATE_SIZES[name]):
                specimen.update(b"!")  # what follows this change is no stray copy
                if mark + b"!" in peek(address, _STATE_SIZES[name]):
                    return outer, inner
    raise LookupError(f"afresh does not know this OpenSSL's {name}")


def _hash(name: str, state: bytes, digest: bytes) -> Any:
    running = _new(name)
    ctypes.memmove(_follow(id(running), _way_to_state(name)), state, len(state))
    if running.digest() != digest:
        raise LookupError(f"afresh does not know this OpenSSL's {name}")
    return running


class Hashes(Adapter):
    module = "_hashlib"

    def handles(self, cls: type) -> bool:
        return cls is _hashlib.HASH

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if obj.name not in _STATE_SIZES:
            return None
        still = obj.copy()  # another thread may be feeding it
        state = peek(_follow(id(still), _way_to_state(obj.name)), _STATE_SIZES[obj.name])
        recipe = obj.name, state, still.digest()
        _hash(*recipe)  # so that a failure releases it, and does not stop the reset
        return _hash, recipe


ADAPTER = Hashes()
