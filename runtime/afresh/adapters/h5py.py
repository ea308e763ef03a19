"""HDF5 files. They have no position, so they are simply opened again.

One that is being written is closed by the old context as it ends, and opened only after that.
"""

import io
import os
import weakref
from typing import Any

import h5py

from afresh import _native
from afresh.plugins.api import Adapter, Carry, Reduced
from afresh.plugins.transfer import Pickled, same, with_public_attributes
from afresh.process import supervisor, writers

_PLAIN = h5py.File, h5py.Group, h5py.Dataset, h5py.Datatype
_ENCODED = h5py.h5t.TypeID, h5py.h5s.SpaceID  # other ids would pickle as their bare numbers
# By HDF5's own id, so that closing a file still closes its groups and datasets.
_files: weakref.WeakKeyDictionary[Carry, dict[int, Pickled]] = weakref.WeakKeyDictionary()


def _open(path: str, inode: int, mode: str, options: dict[str, Any]) -> Any:
    if mode != "r":
        writers.claim(path)
    if os.stat(path).st_ino != inode:
        raise FileNotFoundError(f"{path} has been replaced")
    return h5py.File(path, mode, **options)


def _options(file: Any) -> dict[str, Any]:
    access = file.id.get_access_plist()
    _, slots, size, w0 = access.get_cache()
    options = {"rdcc_nslots": slots, "rdcc_nbytes": size, "rdcc_w0": w0, "swmr": file.swmr_mode}
    if hasattr(access, "get_file_locking"):  # a process must open a file in one way
        locks, forgives = access.get_file_locking()
        options["locking"] = "best-effort" if locks and forgives else bool(locks)
    if file.mode != "r":
        options["alignment_threshold"], options["alignment_interval"] = access.get_alignment()
        options |= {"libver": file.libver, "meta_block_size": file.meta_block_size}
    return options


def _reduce_file(file: Any, carry: Carry) -> Reduced:
    if file.mode != "r" and not supervisor.is_context():
        carry.release("an HDF5 file that was being written")
    if file.mode != "r" and file.swmr_mode:  # its readers' locks could keep it from opening
        carry.release("an HDF5 file that is being written in SWMR mode")
    descriptor = file.id.get_vfd_handle()
    found = os.fstat(descriptor)
    paths = file.filename, os.readlink(f"/proc/self/fd/{descriptor}")
    paths_to_it = [p for p in paths if os.path.isfile(p) and os.path.samestat(os.stat(p), found)]
    if not paths_to_it:
        carry.release("an HDF5 file that has been removed or replaced")
    return _open, (paths_to_it[0], found.st_ino, file.mode, _options(file))


def _hosts_file(file: Any, carry: Carry) -> Pickled | None:
    """`file` may have been made just now, for the same open file as one that the host has."""
    others = (
        o for o in _native.tracked((h5py.File,)) if type(o) is h5py.File and o.id.id == file.id.id
    )
    twins = (twin for other in others if (twin := carry.twin(other)) is not None)
    return next((Pickled((same, (twin,))) for twin in twins), None)


def _opened(file: Any, carry: Carry) -> Pickled:
    files = _files.setdefault(carry, {})
    if file.id.id not in files:
        hosts = _hosts_file(file, carry) if file.mode == "r" else None
        files[file.id.id] = hosts or Pickled(_reduce_file(file, carry))
    return files[file.id.id]


def _member(file: Any, name: str) -> Any:
    return file[name]


def _member_id(file: Any, name: str) -> Any:
    return file[name].id


def _closed(cls: type) -> Any:
    with h5py.File(io.BytesIO(), "w") as file:
        if cls is h5py.Dataset:
            return file.create_dataset("closed", (1,), "u1")
        if cls is h5py.Datatype:
            file["closed"] = file.create_dataset(None, (1,), "u1").dtype
            return file["closed"]
        return file if cls is h5py.File else file["/"]


def _closed_id() -> Any:
    return _closed(h5py.Group).id


def _name_in(file: Any, identifier: Any) -> str | None:
    """None if it has no name, or if another object has taken that."""
    name = h5py.h5i.get_name(identifier)
    is_there = name and name in file and file[name].id == identifier
    return file._d(name) if is_there else None


def _reduce_id(identifier: Any, carry: Carry) -> Reduced:
    """A group's or a dataset's is all that `attrs` and `dims` hold."""
    if not isinstance(identifier, h5py.h5g.GroupID | h5py.h5d.DatasetID):
        raise TypeError("cannot pickle an HDF5 identifier")
    if not identifier.valid:
        return _closed_id, ()
    file = h5py.File(h5py.h5i.get_file_id(identifier))
    if file.mode != "r":
        carry.load_last()
    elif (twin := carry.twin(identifier)) is not None:
        return same, (twin,)
    is_file = isinstance(identifier, h5py.h5f.FileID)
    if is_file or file.driver != "sec2" or not (name := _name_in(file, identifier)):
        raise TypeError("cannot pickle an HDF5 identifier")
    return _member_id, (_opened(file, carry), name)


def _reduce_object(obj: Any, carry: Carry) -> Reduced | None:
    cls = type(obj)
    if not obj:
        return (_closed, (cls,)) if cls in _PLAIN else None
    if (file := obj.file).mode != "r":
        carry.load_last()
    elif (twin := carry.twin(obj)) is not None:
        return same, (twin,)
    if cls not in _PLAIN:
        return None
    if file.driver != "sec2":
        carry.release(f"an HDF5 file that uses the {file.driver} driver")
    if cls is h5py.File:
        return same, (_opened(file, carry),)
    if not (name := _name_in(file, obj.id)):
        carry.release(f"an HDF5 {cls.__name__.lower()} that has no name in its file")
    return _member, (_opened(file, carry), name)


class H5py(Adapter):
    module = "h5py"

    def handles(self, cls: type) -> bool:
        is_id = issubclass(cls, h5py._objects.ObjectID) and not issubclass(cls, _ENCODED)
        return is_id or issubclass(cls, h5py.HLObject)

    def reduce(self, obj: Any, carry: Carry) -> Reduced | None:
        if not isinstance(obj, h5py.HLObject):
            return _reduce_id(obj, carry)
        reduced = _reduce_object(obj, carry)
        return reduced and with_public_attributes(obj, reduced)


ADAPTER = H5py()
