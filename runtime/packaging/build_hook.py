"""Makes `pip install` run the Makefile and put what it builds into the wheel."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class MakeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # A wheel is built apart from the tree, so that no stale or sanitised object gets into it.
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            self.make()
            return
        package = Path(self.scratch.name, "afresh")
        self.make(f"BUILD={self.scratch.name}/objects", f"PACKAGE={package}")
        platform = sysconfig.get_platform().replace("-", "_")
        build_data.update(pure_python=False, tag=f"cp310-abi3-{platform}")
        build_data["force_include"][str(package)] = "afresh"
        if licenses := os.environ.get("AFRESH_LICENSES"):  # of what wheel.sh links in
            build_data["extra_metadata"][licenses] = "licenses"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()

    def make(self, *variables: str) -> None:
        command = ["make", f"-j{os.cpu_count()}", f"PYTHON={sys.executable}", *variables]
        # pip should not change the system, even as root.
        environment = os.environ | {"AFRESH_APT": "no"}
        if subprocess.run(command, cwd=self.root, env=environment).returncode != 0:
            sys.exit("could not build afresh: the cause is above")
