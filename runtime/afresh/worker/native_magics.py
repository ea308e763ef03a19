"""%%c and %%cuda. What they need is imported at first use, to keep start-up short."""

import re

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, magics_class

from afresh.worker.options import words


def _take_gpu(flags: list[str]) -> int | None:
    """Removes --gpu N from the flags."""
    for at, flag in enumerate(flags):
        if flag.partition("=")[0] == "--gpu":
            count = 1 if "=" in flag else 2
            number = "=".join(flags[at : at + count]).partition("=")[2]
            if not re.fullmatch("[0-9]{1,4}", number):
                raise UsageError(f"--gpu needs the number of a GPU, not {number!r}")
            del flags[at : at + count]
            return int(number)
    return None


@magics_class
class NativeMagics(Magics):
    shell: InteractiveShell

    def _label(self) -> str:
        running = self.shell.displayhook.exec_result
        count = running and running.execution_count
        return f"Cell In[{count}]" if count else "Cell"

    @cell_magic
    def c(self, line: str, cell: str) -> None:
        """Compile the cell as C and run its main: `%%c [--gpu N] [compiler and linker flags]`.

        `#include <afresh.h>` gives the notebook's arrays, a CUDA stream and a cuDNN handle.
        """
        from afresh.compiled import c_cell

        flags = words(line)
        gpu = _take_gpu(flags)
        c_cell.run(cell, flags, gpu, self.shell.user_ns, self._label())

    @cell_magic
    def cuda(self, line: str, cell: str) -> None:
        """Compile the cell's __global__ functions into variables: `%%cuda [NVRTC options]`.

        Launch one with `name(*arguments, grid=blocks, block=threads)`.
        """
        from afresh.compiled import kernels

        self.shell.user_ns.update(kernels.define(cell, words(line), self._label()))
