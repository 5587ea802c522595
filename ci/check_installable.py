"""Checks that every dependency, transitive ones too, has a wheel for each supported Python and platform.

It asks the package index for metadata, and installs nothing.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

from dependencies import dependencies_for

PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
# Each platform by uv's name, and by a tag of the wheels that it takes.
PLATFORMS = {
    "x86_64-manylinux_2_28": "manylinux_2_27_x86_64",
    "aarch64-manylinux_2_28": "manylinux_2_26_aarch64",
    "x86_64-unknown-linux-musl": "musllinux_1_2_x86_64",
    "aarch64-unknown-linux-musl": "musllinux_1_2_aarch64",
    "aarch64-apple-darwin": "macosx_11_0_arm64",
}


def resolution_error(requirements: list[str], python: str, platform: str) -> str:
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--only-binary=:all:", "--system-certs"]
    command += [f"--python={sys.executable}", f"--python-version={python}", f"--python-platform={platform}"]
    done = subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True)
    return f"{done.stderr}(exit status {done.returncode})" if done.returncode else ""


def main() -> int:
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
    declared = project["tool"]["hatch"]["metadata"]["hooks"]["custom"]
    failures = 0
    for platform, tag in PLATFORMS.items():
        for python in PYTHONS:
            if error := resolution_error(dependencies_for(declared, [tag]), python, platform):
                failures += 1
                print(f"Python {python} on {platform}:\n{error}")
    print(f"{len(PLATFORMS) * len(PYTHONS) - failures} resolved, {failures} did not")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
