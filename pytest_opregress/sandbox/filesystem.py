"""The files that a container sees, as options for bubblewrap."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath

from pytest_opregress.errors import HarnessError

ROOT = PurePosixPath("/")
_SYSTEM = ("bin", "etc", "lib", "lib32", "lib64", "libx32", "nix", "opt", "sbin", "usr")
_MOST_LINKS = 40


@dataclass(frozen=True)
class Mount:
    source: Path
    target: PurePosixPath
    is_read_only: bool = True


def over_image(image: Path, mounts: Sequence[Mount]) -> list[str]:
    """The options for a root made of the image. The container's writes go to memory, and are lost when it ends."""
    resolved = [replace(mount, target=resolve_within(image, mount.target)) for mount in mounts]
    return ["--overlay-src", str(image), "--tmp-overlay", "/", *_with_mounts(resolved)]


def over_host(mounts: Sequence[Mount]) -> list[str]:
    """The options for a root in memory, which holds the host's system folders and this Python, read-only."""
    resolved = [
        replace(mount, target=resolve_within(Path("/"), mount.target)) if _is_in_system(mount.target) else mount
        for mount in mounts
    ]
    targets = [mount.target for mount in resolved]
    options = ["--perms", "1777", "--dir", "/tmp"]
    for path in (*(Path("/", name) for name in _SYSTEM), *_python_folders()):
        if os.path.lexists(path):
            options += _bind_options(path, targets)
    # A volume, such as one at /tmp, must not hide a Python that happens to lie below it.
    covered = [path for path in _python_folders() if any(map(path.is_relative_to, targets))]
    return [*options, *_with_mounts([*resolved, *(Mount(path, PurePosixPath(path)) for path in covered)])]


def resolve_within(root: Path, path: PurePosixPath) -> PurePosixPath:
    """Follow symbolic links as if `root` were the root, so that none leads out of it."""
    done, left, links = ROOT, list(reversed(path.parts)), 0
    while left:
        part = left.pop()
        if part.startswith("/"):
            done = ROOT
            continue
        step = done.parent if part == ".." else done / part
        real = root / step.relative_to(ROOT)
        if os.path.islink(real) and step != ROOT:  # noqa: PTH114
            links += 1
            if links > _MOST_LINKS:
                raise HarnessError(f"{path} leads through over {_MOST_LINKS} symbolic links: break the loop")
            left += reversed(real.readlink().parts)
        else:
            done = step
    return done


def on_host(root: Path, path: PurePosixPath | str) -> Path:
    """The host's name for that path within `root`."""
    return root / resolve_within(root, ROOT / path).relative_to(ROOT)


def _with_mounts(mounts: Sequence[Mount]) -> list[str]:
    options = ["--proc", "/proc", "--dev", "/dev"]
    # The host's root user can write to these with no capability, and a container is that user if pytest is.
    for name in ("sys", "sysrq-trigger", "irq", "bus", "fs"):
        options += ["--ro-bind-try", f"/proc/{name}", f"/proc/{name}"]
    for mount in sorted(mounts, key=lambda mount: len(mount.target.parts)):
        options += ["--ro-bind" if mount.is_read_only else "--bind", str(mount.source), str(mount.target)]
    return options


def _is_in_system(path: PurePosixPath) -> bool:
    return len(path.parts) > 1 and path.parts[1] in _SYSTEM


def _bind_options(path: Path, targets: Sequence[PurePosixPath]) -> list[str]:
    """Bind a host path read-only. A folder that needs a new mount point is made anew, and its entries are bound."""
    if path.is_symlink() and _is_in_system(PurePosixPath(path)):
        return ["--symlink", str(path.readlink()), str(path)]
    below = [target for target in targets if target != PurePosixPath(path) and target.is_relative_to(path)]
    if all(os.path.exists(target) for target in below) or not os.access(path, os.R_OK | os.X_OK):  # noqa: PTH110
        return ["--ro-bind", str(path), str(path)]
    entries = [entry for entry in path.iterdir() if PurePosixPath(entry) not in targets]
    return ["--dir", str(path), *(option for entry in entries for option in _bind_options(entry, below))]


@cache
def _python_folders() -> list[Path]:
    """The folders of this Python outside the system's, including the installation behind a virtual environment."""
    executable = Path(sys.executable)
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), executable.resolve().parent.parent}
    if executable.is_symlink():
        prefixes.add((executable.parent / executable.readlink()).parent.parent)
    prefixes |= {prefix.resolve() for prefix in prefixes}
    own = {path for path in prefixes if not _is_in_system(PurePosixPath(path)) and not Path.home().is_relative_to(path)}
    return sorted(path for path in own if not own & set(path.parents))
