from afresh.plugins import adapters
from afresh.plugins.library import Library


class Filelock(Library):
    def obstacle(self) -> str | None:
        if not any(adapter.module == "filelock._core" for adapter in adapters.active({"filelock"})):
            return None  # it does not know this version
        from afresh.adapters.filelock import held

        return next((f"it holds the file lock {lock.lock_file}" for lock in held()), None)


LIBRARY = Filelock()
