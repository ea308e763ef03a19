"""Usage: run_notebook.py NOTEBOOK DIRECTORY

Runs NOTEBOOK in DIRECTORY, shows what it prints, and leaves a copy with its outputs there.
"""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def show_printed(cell: nbformat.NotebookNode, **_: object) -> None:
    for output in cell.outputs:
        if output.get("name") == "stdout":
            print(output.text, end="", flush=True)
        elif "text/html" in output.get("data", {}):  # a reset's report, which has both forms
            print(output.data["text/plain"], flush=True)


def main(source: Path, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    notebook = nbformat.read(source, as_version=4)
    NotebookClient(notebook, on_cell_executed=show_printed).execute(cwd=str(directory))
    nbformat.write(notebook, directory / source.name)
    print(f"The notebook, with its plots, is {directory / source.name}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
