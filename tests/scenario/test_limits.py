"""Input past the limits is refused by a process that has little memory and CPU time."""

import resource
import subprocess
import sys

import pytest

STEPS = "steps:\n  - expect: {pods: a=b}\n  - apply: app.json\n"
LOAD = """
import pathlib, sys
from pytest_opregress.errors import InputError
from pytest_opregress.install.validation import load_checked
try:
    load_checked(pathlib.Path("scenario.yaml"))
except InputError as error:
    print(error)
"""


def alias_bomb():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


def var_bomb():
    lines = "".join(f'  v{n}: "${{v{n - 1}}}${{v{n - 1}}}"\n' for n in range(1, 60))
    return f"title: ${{v59}}\nvars:\n  v0: x\n{lines}"


def cap_resources():
    resource.setrlimit(resource.RLIMIT_AS, (700 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize(
    ("file", "make", "words"),
    [
        ("scenario.yaml", lambda: "# " + "x" * 3 * 2**20, "limit of 2 MB"),
        ("scenario.yaml", lambda: "a: " + "[" * 500_000, "limit of 150 levels"),
        ("scenario.yaml", alias_bomb, "limit of 200,000 values"),
        ("scenario.yaml", lambda: "a: &a [*a]", "names no anchor"),
        ("scenario.yaml", var_bomb, "past the size limit"),
        ("scenario.yaml", lambda: "variants:\n" + "".join(f"  v{n}:\n" for n in range(999)), "limit of 200 variants"),
        ("app.json", lambda: " " * 33 * 2**20, "limit of 32 MB"),
        ("app.json", lambda: '{"a":' * 100_000 + "1" + "}" * 100_000, "limit of 150 levels"),
        ("app.json", lambda: '{"a":[' + "{}," * 9_000_000 + "1]}", "limit of 1,000,000 values"),
        ("app.json", alias_bomb, "limit of 1,000,000 values"),
    ],
)
def test_refused(tmp_path, file, make, words):
    (tmp_path / "scenario.yaml").write_text(STEPS)
    (tmp_path / file).write_text(make())
    command = [sys.executable, "-c", LOAD]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, preexec_fn=cap_resources)
    assert done.stderr == ""
    assert done.stdout.startswith(f"{file}:")
    assert words in done.stdout
