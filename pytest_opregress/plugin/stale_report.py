"""Removes an earlier run's JSON report, so that a run that ends early leaves none that says that all passed.

This module parses the command line by itself, since pytest's parser stops at a mistake before it calls any other hook.
"""

import argparse
import json
import os
import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from pytest_opregress.plugin.options import COMMANDS

_NO_RUN = {"-h", "--help", "-V", "-VV", "--version", "--markers"}
_NO_RUN |= {"--" + name.replace("_", "-") for name in COMMANDS}


def remove(config: pytest.Config) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, fromfile_prefix_chars="@")
    parser.add_argument("--scenario-report", nargs="?")
    # What cannot be read or removed here is reported later, by pytest or when the new report is written.
    with suppress(OSError, ValueError, RuntimeError):
        options, others = parser.parse_known_args(_words(config))
        if options.scenario_report and _NO_RUN.isdisjoint(word.partition("=")[0] for word in others):
            file = (config.invocation_params.dir / Path(options.scenario_report).expanduser()).resolve()
            if _is_report(file):
                with suppress(OSError):
                    file.write_bytes(b"")  # This works even where the folder is read-only.
                file.unlink()


def _words(config: pytest.Config) -> list[str]:
    words = []
    with suppress(ValueError):  # A plugin that is passed to pytest.main is loaded before the ini file.
        words += config.getini("addopts")
    words += [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *map(str, config.invocation_params.args)]
    return [word for word in words if not word.startswith("@") or Path(word[1:]).is_file()]


def _is_report(file: Path) -> bool:
    content = json.loads(file.read_bytes()) if file.is_file() else None
    return isinstance(content, dict) and str(content.get("generator")).startswith("pytest-opregress ")
