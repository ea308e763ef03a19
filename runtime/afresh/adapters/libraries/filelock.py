import sys

from afresh.plugins.library import Library


class Filelock(Library):
    def obstacle(self) -> str | None:
        if "filelock._core" not in sys.modules:  # the adapter knows no other layout
            return None
        from afresh.adapters.filelock import held

        return next((f"it holds the file lock {lock.lock_file}" for lock in held()), None)


LIBRARY = Filelock()
