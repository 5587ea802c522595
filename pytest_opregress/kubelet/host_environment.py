"""What a `run` command inherits from the host: only what its toolchain needs."""

import os
import re
from contextlib import suppress
from pathlib import Path

# What a toolchain needs from the host. The rest stays out, as it would from a container.
_INHERITED = re.compile(
    r"PATH|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|LD_LIBRARY_PATH|VIRTUAL_ENV|JAVA_HOME"
    r"|(PYTHON|PYENV_|COVERAGE_|CARGO_|RUSTUP_|CGO_)\w+|GO(?!OGLE)[A-Z0-9]+"
)
# A container has a HOME of its own, so toolchains are told where their files are in the real one.
# Go finds GOENV and GOCACHE through XDG. Setting GOCACHE would override what `go env -w` has stored.
_TOOLCHAIN_FOLDERS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
    "GOPATH": "go",
    "CARGO_HOME": ".cargo",
    "RUSTUP_HOME": ".rustup",
    "PYTHONUSERBASE": ".local",
}
# These are named only if they exist, since a tool may otherwise look in a second place.
_TOOLCHAIN_EXTRAS = {
    "PYENV_ROOT": ".pyenv",
    "ASDF_DATA_DIR": ".asdf",
    "VOLTA_HOME": ".volta",
    "MAVEN_USER_HOME": ".m2",
    "NPM_CONFIG_CACHE": ".npm",
    "NPM_CONFIG_USERCONFIG": ".npmrc",
    "GIT_CONFIG_GLOBAL": ".gitconfig",
    "NETRC": ".netrc",
}


def host_environment() -> dict[str, str]:
    """What a container's program gets from the host. HOME is not a part of it."""
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    chosen = {name: os.environ[name] for name in _TOOLCHAIN_FOLDERS | _TOOLCHAIN_EXTRAS if os.environ.get(name)}
    return inherited | _toolchain_defaults() | chosen | {"PYTHONUNBUFFERED": "1"}


def _toolchain_defaults() -> dict[str, str]:
    try:
        home = Path.home()
    except RuntimeError:
        return {}  # The user has no home, so no toolchain is in it.
    places = {name: home / place for name, place in _TOOLCHAIN_FOLDERS.items()}
    for name, place in _TOOLCHAIN_EXTRAS.items():
        with suppress(OSError):
            if (home / place).exists():
                places[name] = home / place
    go_settings = os.environ.get("GOENV") or Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "go", "env")
    with suppress(OSError):
        if re.search(rb"^GOPATH=.", Path(go_settings).read_bytes(), re.MULTILINE):
            del places["GOPATH"]  # The variable would override the user's stored choice.
    return {name: str(path) for name, path in places.items()}
