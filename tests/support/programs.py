"""Running the same cells as a script, on ipykernel and on afresh."""

import os
import subprocess
import sys
from textwrap import dedent

from client import TIMEOUT, Kernel, ipykernel_spec

PLACES = "script", "ipykernel", "afresh"


class Place:
    """The cells assert what they need to. `run` returns what they print, as (stdout, stderr)."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        self.kernel = None
        self.results = []

    def start(self, source, env=None, **options):
        """A script that is still running."""
        (path := self.folder / "program.py").write_text(dedent(source))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.PIPE}
        env = os.environ | (env or {})
        return subprocess.Popen(
            [sys.executable, path], cwd=self.folder, env=env, text=True, **pipes | options
        )

    def start_kernel(self, env=None):
        spec = ipykernel_spec() if self.name == "ipykernel" else None
        # Under pytest, ipykernel would not capture what C prints.
        within = os.environ.pop("PYTEST_CURRENT_TEST", "")
        try:
            self.kernel = Kernel(self.folder, env=env, spec=spec)
        finally:
            os.environ["PYTEST_CURRENT_TEST"] = within
        return self.kernel

    def _run_as_a_job(self, source, env):
        """Its output goes to files, as under a scheduler. `start` has the pipes."""
        paths = self.folder / "job.out", self.folder / "job.err"
        with (
            open(paths[0], "w") as stdout,
            open(paths[1], "w") as stderr,
            self.start(source, env, stdout=stdout, stderr=stderr) as process,
        ):
            process.communicate(timeout=TIMEOUT)
        output = tuple(path.read_text() for path in paths)
        assert process.returncode == 0, output[1]
        return output

    def run(self, *cells, env=None):
        if self.name == "script":
            return self._run_as_a_job("\n".join(map(dedent, cells)), env)
        kernel = self.kernel or self.start_kernel(env)
        self.results = [kernel.run(dedent(cell)) for cell in cells]
        stdout = "".join(result.stdout for result in self.results)
        return stdout, "".join(result.stderr + result.text for result in self.results)

    def stop(self):
        if self.kernel:
            self.kernel.stop(now=True)
