"""A path as it was at a git ref. The user's work tree, index and refs are only read."""

import atexit
import os
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pytest_opregress.errors import SHOWN_AS, HarnessError, display_path, suggest
from pytest_opregress.processes.commands import capture
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.text import last_lines

# A git hook that runs pytest sets these, and they would name its repository in place of the path's.
_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")


@dataclass(frozen=True)
class PastPath:
    path: Path  # in a checkout of the plugin's own
    commit: str


def at_ref(path: Path, ref: str) -> PastPath:
    """Raises HarnessError, with the remedy."""
    folder = next(place for place in (path, *path.parents) if os.path.isdir(place)).resolve()  # noqa: PTH112
    try:
        root = Path(_git(folder, "rev-parse", "--show-toplevel"))
    except HarnessError as error:
        why = last_lines(str(error).removeprefix("`git rev-parse` failed:\n"), 5)
        raise HarnessError(f"`ref` needs {display_path(path)} to lie in a git repository: {why}") from None
    try:
        commit = _git(root, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except HarnessError:
        raise HarnessError(f"the repository {root} has no ref {ref!r}: {_remedy(root, ref)}") from None
    return PastPath(_checkout(root, commit, ref) / path.resolve().relative_to(root), commit)


def _remedy(root: Path, ref: str) -> str:
    known = _git(root, "for-each-ref", "--format=%(refname:short)").splitlines()
    if remote := next((name for name in known if name.partition("/")[2] == ref), None):
        return f"did you mean {remote!r}?"
    if _git(root, "rev-parse", "--is-shallow-repository") == "true":
        return (
            f"it is a shallow clone, so run `git fetch --unshallow --tags`, or for a tag "
            f"`git fetch --depth=1 origin tag {shlex.quote(ref)}`. "
            "In GitHub Actions, give the checkout `fetch-depth: 0`"
        )
    return f"run `git fetch --tags`, or correct it ({suggest(ref, known)})"


@cache
def _checkout(root: Path, commit: str, ref: str) -> Path:
    """The whole tree is checked out, since a kustomization or a chart can name any file of it.

    `git archive` would leave out what is marked export-ignore, so an index of the plugin's own is used.
    """
    tree = workspace().new_path("checkout", "")
    tree.mkdir()
    settings = {"core.sparseCheckout": "false", "core.splitIndex": "false", "core.hooksPath": os.devnull}
    own = {"GIT_INDEX_FILE": f"{tree}.index", "GIT_LFS_SKIP_SMUDGE": "1"}
    own["GIT_CONFIG_PARAMETERS"] = " ".join(f"'{key}={value}'" for key, value in settings.items())
    _git(root, "read-tree", commit, **own)
    _git(root, "checkout-index", "--all", f"--prefix={tree}/", **own)
    SHOWN_AS[tree] = f"{ref}:"
    return tree


def _git(folder: Path, *arguments: str, **own: str) -> str:
    env = {name: value for name, value in os.environ.items() if name not in _PLACES}
    return capture(["git", *arguments], env=env | own, cwd=folder).removesuffix("\n")


@cache
def workspace() -> RunFolder:
    folder = RunFolder()
    atexit.register(folder.remove)
    return folder
