"""`afresh.save_state` and `afresh.load_state`, which need no kernel, and their magics' work."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from afresh import _native
from afresh.persist import container, packing, place, text
from afresh.persist.errors import StateError
from afresh.persist.teller import Teller
from afresh.persist.unpacking import Bindings, unpack
from afresh.session.current import Session
from afresh.sharing.resetting import names_in_option
from afresh.sharing.state import PARKED_VARIABLE
from afresh.util.sizes import format_size

Path = str | os.PathLike[str] | None

_REMEDIES: dict[int | None, str] = {
    _native.TROUBLE_NEWER: ". Upgrade afresh",
    _native.TROUBLE_FOREIGN: ". Loading a state runs code from it. If you trust whoever made it, "
    "use --trust, or trust=True",
}


class Summary(dict[str, Any]):
    """What a save or a load did. The report has said it, so a notebook does not show it again."""

    def _ipython_display_(self) -> None:
        pass

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


@contextlib.contextmanager
def _explained(outcome: str) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError) as error:
        why = "there is not enough memory"
        if isinstance(error, OSError):
            why = f"{error.strerror or error}{_REMEDIES.get(error.errno, '')}"
        raise StateError(text.printable([f"{outcome}, because {why}."])) from None


def _names_saved_at(path: str, teller: Teller) -> list[str]:
    with contextlib.suppress(OSError):
        contents = container.read(path, _native.LOAD_MANIFEST, teller.on_bytes)
        return contents.description.names("variable")
    return []


def _pack(entries: dict[str, Any], keep: list[str], teller: Teller) -> packing.Packed:
    values = place.variables_among(entries)
    parked = getattr(values.pop(PARKED_VARIABLE, None), "names", [])
    parked = [name for name in parked if name not in entries]
    if missing := [name for name in keep if name not in values]:
        why = "is parked until a cell uses it" if missing[0] in parked else "is not a variable"
        raise OSError(0, f"{missing[0]!r}, which is to be kept, {why}")
    packed = packing.pack(entries, values, set(keep), teller.on_variable)
    packed.description.left_out |= dict.fromkeys(parked, "it is parked")
    packed.keepable += parked
    return packed


def save(entries: dict[str, Any], path: Path, keep: str | Iterable[str], quiet: bool) -> Summary:
    path, keep = place.resolve(path, entries), names_in_option("keep", keep)
    with Teller("Saving", quiet=quiet) as teller:
        with _explained(f"nothing was saved to {path}"):
            packed = _pack(entries, keep, teller)
            description, size = packed.description, packed.layout.size
            losses = text.reasons("Left out", description.left_out)
            earlier = _names_saved_at(path, teller)
            if earlier and not description.names("variable"):  # as in a kernel that has just begun
                raise OSError(0, ". ".join(["its state would have no variable left", *losses[:1]]))
            written = container.write(path, packed.layout.sources, description, teller.on_bytes)

        names = description.names("variable", "import")
        dropped = sorted(set(earlier) - set(names))
        news = [
            f"Saved {text.count(description, names)} to {path} in {teller.seconds:.1f} s: "
            f"{format_size(size)}, of which {format_size(written)} had to be written.",
            *text.line("Will load on the CPU", packed.moved),
            *text.line("No longer in the state", dropped),
        ]
        if keepable := packed.keepable:
            losses.append(f"To save these too: --keep {' '.join(keepable)}, or keep={keepable}")
        teller.report(news, losses)
    return Summary(
        path=path, saved=names, left_out=description.left_out, size=size, written=written
    )


def _tell_session(session: Session, path: str, absences: dict[str, dict[str, str]]) -> None:
    session.leads.clear()  # a name that has been searched may lead to a stand-in now
    for fate, reasons in absences.items():
        for name in reasons.keys() - session.namespace.entries.keys():
            session.variables.released[name] = f"it was {fate} {path}: {reasons[name]}."


def load(
    entries: dict[str, Any], path: Path, trust: bool, missing_ok: bool, quiet: bool
) -> Summary | None:
    path, session = place.resolve(path, entries), place.session_of(entries)
    depth = _native.LOAD_ANYONES if trust else _native.LOAD_IF_SIGNED
    with Teller("Loading", quiet=quiet) as teller:
        with _explained(f"nothing was loaded from {path}"):
            try:
                contents = container.read(path, depth, teller.on_bytes)
            except OSError as error:
                if missing_ok and error.errno == _native.TROUBLE_NO_STATE:
                    return None
                raise
            description, left_out = contents.description, contents.description.left_out
            with Bindings(entries) as bindings:
                names, failures = unpack(contents, bindings, bool(session), teller.on_variable)
                if session:
                    absences = {"left out of": left_out, "not loaded from": failures}
                    _tell_session(session, path, absences)

        replaced = bindings.replaced
        news = [
            f"Loaded {text.count(description, names)} from {path} in {teller.seconds:.1f} s: "
            f"{format_size(contents.size)}, saved at {text.local_time(description.saved)}.",
            *text.line("Replaced", replaced),
            *text.other_versions(description, packing.versions(description.libraries)),
            *text.reasons("Left out when it was saved", left_out),
        ]
        teller.report(news, text.reasons("Not loaded", failures))
    return Summary(
        path=path, loaded=names, replaced=replaced, not_loaded=failures, left_out=left_out
    )


def save_state(
    path: Path = None, keep: str | Iterable[str] = (), *, quiet: bool = False
) -> dict[str, Any]:
    """Saves the caller's global variables, functions, classes and imports in the folder `path`.

    `keep` names the models that are to be saved too. Without a path, the folder is beside the
    notebook or the script, and is named after it.
    """
    return save(sys._getframe(1).f_globals, path, keep, quiet)


def load_state(
    path: Path = None, *, trust: bool = False, missing_ok: bool = False, quiet: bool = False
) -> dict[str, Any] | None:
    """Binds the caller's globals to what `save_state` saved: all that can be loaded, or nothing.

    `trust` loads a state that someone else has made, which runs their code. With `missing_ok`, it
    returns None if no save has finished there.
    """
    return load(sys._getframe(1).f_globals, path, trust, missing_ok, quiet)
