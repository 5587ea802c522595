"""The examples in the docs work.

The text just before a code block says what the block is:

- `PATH`: makes it a file of one sample project, whose scenarios and Python tests are run.
- [a link](../examples/FILE): makes it an excerpt of that file, which the example's own tests run.
- Any other YAML is a fragment, and is validated.
"""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from builders import daemon_set, deployment
from bundles import csv, operator
from charts import chart, write_objects
from project import REPOSITORY, git

from pytest_opregress.audit.baseline import Baseline
from pytest_opregress.scenario import loader

pytestmark = pytest.mark.slow

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]
OWN_OPTION = r"--(?:scenario|audit|cluster)[-a-z]*"


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str
    file: str | None
    source: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks_of(page):
    text = page.read_text()
    lead = r"(?:`(?P<file>[^\s`]+)`:\n\n|\]\((?P<source>[^\s)]+)\):\n\n)?"
    for found in re.finditer(rf"{lead}^```(?P<language>\w*)\n(?P<text>.*?)^```$", text, re.DOTALL | re.MULTILINE):
        yield Block(page, text.count("\n", 0, found.start("text")), **found.groupdict())


EXAMPLES = [block for page in PAGES for block in blocks_of(page) if block.language in ("yaml", "python")]
FILES = [block for block in EXAMPLES if block.file]
EXCERPTS = [block for block in EXAMPLES if block.source]
FRAGMENTS = [block for block in EXAMPLES if not block.file and not block.source]


def write_what_the_examples_assume(project):
    """The operator's chart, bundle and binary, which no page spells out."""
    template = deployment("operator", replicas="REPLICAS", nodeSelector="SELECTOR")
    template = yaml.safe_dump(template).replace("REPLICAS", "{{ .Values.replicas }}")
    template = template.replace("SELECTOR", "{{ toJson .Values.nodeSelector }}")
    chart(project.path / "charts/operator", template, values={"replicas": 1, "nodeSelector": {}}, name="operator")
    write_objects(
        project.path / "bundle/manifests/csv.yaml", csv(install={"deployments": [operator("widget-operator")]})
    )
    package = {"operators.operatorframework.io.bundle.package.v1": "widget-operator"}
    project.write("bundle/metadata/annotations.yaml", {"annotations": package})
    write_objects(project.path / "config/agent.yaml", daemon_set("agent"))
    project.write("bin/manager", "#!/bin/sh\necho starting manager\nexec sleep 600\n").chmod(0o755)


def has_sandbox(request):
    try:
        request.getfixturevalue("sandbox")
    except pytest.skip.Exception:
        return False
    return True


def test_every_whole_example_works_as_written(project, request):
    """One inner run serves them all, since each run boots its own control planes."""
    files = [block for block in FILES if "files:" not in block.text or has_sandbox(request)]
    write_what_the_examples_assume(project)
    # A file that is shown twice is first as it was released, and then as it is in the work tree.
    for block in reversed(files):
        project.write(block.file, block.text)
    for words in (["init"], ["add", "."], ["commit", "-m1"], ["tag", "v1.2.0"]):
        git(project.path, *words)
    for block in files:
        project.write(block.file, block.text)

    expected = {}
    for block in files:
        if block.language == "python":
            names = re.findall(r"^def (test_\w+)", block.text, re.MULTILINE)
            assert names, f"{block} holds no test"
            expected |= {(f"{block.file}::{name}", ""): "verified" for name in names}
        elif block.file.endswith("scenario.yaml"):
            for variant in loader.load(project.path / block.file):
                expected[variant.scenario, variant.name] = "reproduced" if variant.spec.symptom else "verified"
    outcome = project.run()
    assert outcome.verdicts == expected, outcome.text
    assert expected["tainted-workers", "buggy"] == "reproduced"

    printed = [line.split() for line in outcome.text.splitlines()]
    scenarios = {scenario for scenario, _ in expected}
    shown = [line.split() for page in PAGES for block in blocks_of(page) for line in block.text.splitlines()]
    rows = [words for words in shown if words and words[0] in scenarios]
    assert rows
    assert [row for row in rows if row not in printed] == []


def test_no_test_is_hidden_by_another_of_the_same_name():
    tests = {(block.file, block.text) for block in FILES if block.file.endswith(("scenario.yaml", ".py"))}
    assert len(tests) == len(dict(tests))


@pytest.mark.parametrize("block", EXCERPTS, ids=str)
def test_an_excerpt_has_the_lines_of_its_file_in_their_order(block):
    remaining = iter((block.page.parent / block.source).read_text().splitlines())
    assert [line for line in block.text.splitlines() if line and line not in remaining] == []


@pytest.mark.parametrize("block", FRAGMENTS, ids=str)
def test_a_fragment_is_valid(block, tmp_path):
    assert block.language == "yaml", "name the file of a Python example, so that it is run"
    file, content = tmp_path / "scenario.yaml", yaml.safe_load(block.text) or {}
    if "jobs" in content:
        assert block.text.startswith("name: audit\n"), "that is the only workflow that .ci/run lints"
    elif "accepted" in content:
        file.write_text(block.text)
        assert Baseline(file, may_be_new=False).entries
    else:
        text = f"steps:\n{textwrap.indent(block.text, '  ')}" if isinstance(content, list) else block.text
        file.write_text(text + ("" if "steps:" in text else "steps:\n") + "  - expect: {pods: all}\n")
        assert loader.load(file)


def test_the_options_in_the_docs_are_those_of_the_plugin(project):
    options = set(re.findall(OWN_OPTION, project.run("--help").text))
    reference = (REPOSITORY / "docs/reference/command-line.md").read_text()
    assert len(options) > 12
    assert options - set(re.findall(f"`({OWN_OPTION})", reference)) == set()
    assert {option for page in PAGES for option in re.findall(OWN_OPTION, page.read_text())} - options == set()
