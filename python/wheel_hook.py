"""Tells hatchling, which builds the wheel, the package's version and where its program is.

pip builds the program with Go. deploy/dist.sh has built it already, and sets three variables:
WHEEL_VERSION, WHEEL_TARGET, as in linux/amd64, and WHEEL_PROGRAMS, the folder with the programs.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags
from packaging.version import InvalidVersion, Version

# assay needs no C library, so one wheel serves both glibc and musl. Go 1.26 needs macOS 12.
PLATFORMS = {
    "linux/amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
    "windows/amd64": "win_amd64",
    "windows/arm64": "win_arm64",
}


def package_version() -> str:
    """Returns the version that make dist has given, or else that of the last tag and the commit."""
    return python_version(os.environ.get("WHEEL_VERSION") or _describe_checkout())


def _describe_checkout() -> str:
    if not os.path.exists(".git") or not shutil.which("git"):
        return "0.0.0"
    command = ["git", "describe", "--tags", "--match", "v[0-9]*", "--always"]
    name = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    if name.startswith("v"):
        return re.sub(r"-(\d+)-g", r"+\1.g", name)
    return f"0.0.0+g{name}" if name else "0.0.0"


def python_version(version: str) -> str:
    """Spells a version as Python's packages must. What does not fit goes after a plus sign."""
    try:
        return str(Version(version))
    except InvalidVersion:
        release, *rest = re.split(r"[-+]+", version)
        return str(Version(f"{release}+{'.'.join(rest)}"))


class ProgramHook(BuildHookInterface):  # type: ignore[type-arg]
    """Puts the native program into the wheel, as assay/_bin/assay."""

    scratch: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Builds the program if necessary, and adds it to the wheel's files."""
        if version == "editable":  # The package stays in the checkout, and so does its program.
            self._compile(Path(self.root, "python", "assay", "_bin"))
            return
        if target := os.environ.get("WHEEL_TARGET"):
            if target not in PLATFORMS:
                raise SystemExit(f"no wheel is made for {target}, only for {', '.join(PLATFORMS)}")
            folder, platform = Path(os.environ["WHEEL_PROGRAMS"]), PLATFORMS[target]
            build_data["extra_metadata"][str(folder / "NOTICES")] = "NOTICES"
        else:
            self.scratch = tempfile.TemporaryDirectory()
            folder, platform = Path(self.scratch.name), next(iter(platform_tags()))
            self._compile(folder)
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        for program in folder.glob("assay*"):
            build_data["force_include"][str(program)] = f"assay/_bin/{program.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        """Removes the program that initialize has built."""
        if self.scratch is not None:
            self.scratch.cleanup()

    def _compile(self, folder: Path) -> None:
        """Builds the program for this machine into a folder."""
        go = shutil.which("go")
        if go is None:
            raise SystemExit(
                "Installing Assay from its source needs Go 1.26, and go is not on PATH. "
                "Install Go, or install one of Assay's wheels, which need none."
            )
        env = {**os.environ, "CGO_ENABLED": "0", "GOOS": "", "GOARCH": ""}
        command = [go, "build", "-trimpath", "-ldflags=-s -w", "-o", f"{folder}/", "./cmd/assay"]
        if subprocess.run(command, cwd=self.root, env=env, check=False).returncode != 0:
            raise SystemExit("Go could not build Assay's program, for the reason above.")
