"""Follows a page of the manual as its reader does: saves each file, runs each command, and compares the output.

A block with no language is output of the `sh` block before it.

To save time, an audit with no `-k` tries only the shapes that the pages show, and the commands in `LONG` only collect
their tests. With WHOLE_GUIDES=1, each command runs as it is written.
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import yaml
from manual import blocks_of, lines_not_printed
from project import REPOSITORY

IS_WHOLE = bool(os.environ.get("WHOLE_GUIDES"))
SHOWN_SHAPES = "plain-install or compute-quota or arm64-node"
# The endings of commands that take long, and mostly repeat what another has shown.
LONG = (
    "--audit-binary=bin/buggy/manager",
    "--audit-binary=bin/fixed/manager -k windows",
    "--cluster-version 1.34",
    "--audit-baseline=audit-baseline.yaml",
    "--scenario-shard 1/2",
    "--scenario-follow",
    "--scenario apply-and-assert",
    "--scenario-pause",
    '--scenario-markdown="$GITHUB_STEP_SUMMARY"',
)
FAILING = "--scenario-var build=buggy"
INSTALL = "pip install /path/to/pytest-opregress"


def commands_of(block):
    return [line.partition("  #")[0].strip() for line in block.text.splitlines()]


def recipe_of(target):
    command = ["make", "--dry-run", "--no-print-directory", "--old-file=.venv/installed", target]
    return subprocess.check_output(command, cwd=REPOSITORY, text=True).strip()


class Reader:
    def __init__(self, folder, replacements=()):
        self.folder, self._replacements = folder, dict(replacements)

    def follow(self, page):
        printed = None
        for block in blocks_of(page):
            if block.file:
                self._save(block)
            elif block.language == "sh":
                outputs = [self._run(command) for command in commands_of(block)]
                printed = None if None in outputs else "\n".join(outputs)
            elif not block.language and printed is not None:
                assert lines_not_printed(block.text, printed) == [], f"{block} differs from:\n{printed}"

    def _save(self, block):
        file = self.folder / block.file
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(block.text)
        for job in yaml.safe_load(block.text).get("jobs", {}).values():
            for step in job["steps"]:
                if step.get("run", "").startswith("pytest"):
                    self._run(step["run"])

    def _run(self, command):
        """What the command printed, or None if its tests were only collected."""
        if command == INSTALL:  # test_wheel.py installs it.
            return ""
        if command == "make demo":
            command = recipe_of("demo").removeprefix(".venv/bin/")
        elif command.startswith("make "):  # These are what has built the example, and what runs the tests.
            assert recipe_of(command.removeprefix("make "))
            return ""
        elif command.startswith("cd "):
            self.folder = (self.folder / command.removeprefix("cd ")).resolve(strict=True)
            return ""
        only_collects = not IS_WHOLE and command.endswith(LONG)
        options = ["--collect-only"] if only_collects else ["--cluster-reuse"]
        if not IS_WHOLE and "--audit-operator" in command and " -k " not in command:
            options += ["-k", SHOWN_SHAPES]
        for shown, real in self._replacements.items():
            command = command.replace(shown, real)
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTEST_ADDOPTS": shlex.join(options),
            "GITHUB_STEP_SUMMARY": str(self.folder / "summary.md"),
            "COLUMNS": "250",
        }
        done = subprocess.run(
            ["sh", "-c", command],
            cwd=self.folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        status = 1 if FAILING in command and not only_collects else 0
        assert done.returncode == status, f"{command}\n{done.stdout}"
        return None if only_collects else done.stdout
