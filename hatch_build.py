"""Compile the core when a wheel is built. LOGITKIT_TARGET names another platform to build for."""

import os
import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CoreHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        core = runpy.run_path(str(Path(self.root, "src/logitkit/core/build.py")))
        if version == "editable":
            core["build"](core["host"](), core["LIBRARIES"])
            return
        name = os.environ.get("LOGITKIT_TARGET")
        target = core["TARGETS"][name] if name else core["host"]()
        self._folder = tempfile.TemporaryDirectory()  # removed when the hook is
        for library in core["build"](target, Path(self._folder.name)):
            build_data["force_include"][str(library)] = f"logitkit/core/lib/{library.name}"
        build_data["pure_python"] = False
        if target.wheel_tag:
            build_data["tag"] = f"py3-none-{target.wheel_tag}"
        else:
            build_data["infer_tag"] = True
