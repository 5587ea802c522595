"""The examples of the reference work, and it names all that a user can write or meet.

The examples share one sample project. Each code block is one of these:

- A file of that project, if the text before it ends in `PATH`: and the block is not JSON. All its tests are run.
- Commands (`sh`), which are run there and must exit 0.
- What the commands before it print (no language), where `...` stands for what is left out.
- Part of a JSON file that the commands before it write, named as a file is.
"""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from audits import queue, queue_crd
from builders import CONTROL_PLANE, TOLERATE_ALL, as_administrator, daemon_set, deployment, thing
from bundles import csv, operator
from charts import chart, write_objects
from manual import PAGES as MANUAL
from manual import Block, blocks_of, lines_not_printed
from project import FIXTURES, REPOSITORY, git

from pytest_opregress import Cause
from pytest_opregress.audit.composition import read_shapes
from pytest_opregress.scenario import loader

REFERENCE = REPOSITORY / "docs/reference"
PAGES = [REPOSITORY / "docs/glossary.md", *sorted(REFERENCE.glob("*.md"))]
OWN_OPTION = r"--(?:scenario|audit|cluster)[-a-z]*"
SHAPES = [shape.name for shape in read_shapes().values()]
WEB_SERVER = """
import socket
server = socket.create_server(("", 8080))
while True:
    with server.accept()[0] as connection:
        if connection.recv(65536):
            connection.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nup 1")
"""


class Session(NamedTuple):
    """Commands, and what the page shows of their output before its next commands."""

    commands: Block
    shown: list[Block]

    def __str__(self):
        return str(self.commands)


def sessions_of(page):
    sessions = []
    for block in blocks_of(page):
        if block.language == "sh":
            sessions.append(Session(block, []))
        elif sessions and (block.language == "" or (block.language == "json" and block.file)):
            sessions[-1].shown.append(block)
    return sessions


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
FILES = [block for block in BLOCKS if block.file and block.language in ("yaml", "python", "toml")]
TESTS = [block for block in FILES if re.search(r"scenario\.yaml$|^test_\w+\.py$", block.file)]
SESSIONS = [session for page in PAGES for session in sessions_of(page)]
ON_EXISTING = [session for session in SESSIONS if "qa.kubeconfig" in session.commands.text]


def write_program(project, name, source):
    project.write(name, f"#!{sys.executable}\n{source}").chmod(0o755)


def write_what_the_examples_assume(project):
    """The files that docs/reference/README.md lists."""
    template = deployment("operator", replicas="REPLICAS", nodeSelector="SELECTOR")
    template = yaml.safe_dump(template).replace("REPLICAS", "{{ .Values.replicas }}")
    template = template.replace("SELECTOR", "{{ toJson .Values.nodeSelector }}")
    chart(project.path / "charts/operator", template, values={"replicas": 1, "nodeSelector": {}}, name="operator")
    version = csv("1.2.0", install={"deployments": [operator("widget-operator")]})
    version["metadata"]["name"] = "widget-operator.v1.2.0"
    write_objects(project.path / "bundle/manifests/csv.yaml", version)
    package = {"operators.operatorframework.io.bundle.package.v1": "widget-operator"}
    project.write("bundle/metadata/annotations.yaml", {"annotations": package})
    controller = deployment("controller", nodeSelector={CONTROL_PLANE: ""}, tolerations=TOLERATE_ALL)
    write_objects(project.path / "deploy/controller.yaml", controller)
    write_objects(project.path / "config/agent.yaml", daemon_set("agent"))

    binding = as_administrator()
    binding["subjects"][0]["namespace"] = "queues"
    manager = deployment("manager", namespace="queues", image="example.com/queues:1")
    write_objects(project.path / "config/default/all.yaml", thing("Namespace", "queues"), queue_crd(), binding, manager)
    project.write("config/samples/queue.yaml", queue())
    write_program(project, "bin/manager", (FIXTURES / "manual_operator.py").read_text())

    web = deployment("web", image="example.com/web:1", container={"readinessProbe": {"tcpSocket": {"port": 8080}}})
    service = thing("Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]})
    write_objects(project.path / "config/web.yaml", web, service)
    write_program(project, "bin/web", WEB_SERVER)


@pytest.fixture
def sample(project):
    write_what_the_examples_assume(project)
    for block in FILES:
        project.write(block.file, block.text)
    for words in (["init"], ["add", "."], ["commit", "-m1"], ["tag", "v1.2.0"]):
        git(project.path, *words)
    return project


def has_sandbox(request):
    try:
        request.getfixturevalue("sandbox")
    except pytest.skip.Exception:
        return False
    return True


@pytest.mark.slow
def test_every_scenario_and_python_test_works_as_written(sample, request):
    expected = {}
    for block in TESTS:
        if "files:" in block.text and not has_sandbox(request):
            (sample.path / block.file).unlink()
        elif block.language == "python":
            names = re.findall(r"^def (test_\w+)", block.text, re.MULTILINE)
            assert names, f"{block} holds no test"
            expected |= {(f"{block.file}::{name}", ""): "verified" for name in names}
        else:
            for variant in loader.load(sample.path / block.file):
                expected[variant.scenario, variant.name] = "reproduced" if variant.spec.symptom else "verified"
    outcome = sample.run("--strict-config")
    assert outcome.verdicts == expected, outcome.text


def part_like(whole, part):
    if isinstance(part, dict):
        return {key: part_like(whole[key], value) for key, value in part.items()}
    return [part_like(*pair) for pair in zip(whole, part, strict=True)] if isinstance(part, list) else whole


def narrowed(arguments, session):
    """A whole audit takes minutes, so it keeps to the shapes that the example names."""
    if not any(word.startswith("--audit-operator") for word in arguments):
        return arguments
    words = " ".join(block.text for block in (session.commands, *session.shown)).split()
    shapes = " or ".join(shape for shape in SHAPES if shape in words)
    own = arguments[arguments.index("-k") + 1] if "-k" in arguments else "audit"
    return [*arguments, "-k", f"({own}) and ({shapes})"]


def check_session(sample, session):
    printed = ""
    for line in session.commands.text.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "pytest"
        outcome = sample.run(*narrowed(arguments, session))
        assert outcome.ret == 0, outcome.text
        skipped = [result for result in outcome.results.values() if result["verdict"] == "skipped"]
        assert all(result["cause"] for result in skipped), outcome.text  # A shape that judged nothing exits 0 too.
        printed += outcome.text
    for block in session.shown:
        if block.language == "json":
            part = json.loads(block.text)
            assert part_like(json.loads((sample.path / block.file).read_text()), part) == part
        else:
            assert lines_not_printed(block.text, printed) == [], printed


@pytest.mark.slow
@pytest.mark.parametrize("session", [session for session in SESSIONS if session not in ON_EXISTING], ids=str)
def test_commands_work_and_print_what_is_shown(sample, session, request):
    if "--audit-binary" in session.commands.text:
        request.getfixturevalue("sandbox")
    check_session(sample, session)


@pytest.mark.slow
@pytest.mark.parametrize("session", ON_EXISTING, ids=str)
def test_commands_work_on_an_existing_cluster(operator_cluster, sample, session):
    shutil.copy(operator_cluster.kubeconfig, sample.path / "qa.kubeconfig")
    check_session(sample, session)


def test_no_code_block_goes_unchecked():
    def is_used(block):
        named_by = [other.text for other in (*TESTS, *(session.commands for session in SESSIONS))]
        return block in TESTS or block.file == "pyproject.toml" or any(Path(block.file).name in t for t in named_by)

    checked = [*filter(is_used, FILES), *(block for item in SESSIONS for block in (item.commands, *item.shown))]
    assert [str(block) for block in BLOCKS if block not in checked] == []
    fences = sum(len(re.findall(r"^\s*(?:```|~~~)", page.read_text(), re.MULTILINE)) for page in PAGES)
    assert fences == 2 * len(BLOCKS), "a block is indented, or has an odd fence"
    assert len({block.file for block in FILES}) == len(FILES), "one example would overwrite another"


def words_in_code(*pages):
    """The words between backticks, outside the examples."""
    prose = re.sub(r"^```.*?^```$", "", "\n".join(page.read_text() for page in pages), flags=re.DOTALL | re.MULTILINE)
    return {word for code in re.findall(r"`([^`\n]+)`", prose) for word in re.findall(r"[\w-]+", code)}


def test_every_key_of_the_scenario_format_is_named():
    schema = json.loads((REPOSITORY / "docs/scenario.schema.json").read_text())
    keys = {key for model in (schema, *schema["$defs"].values()) for key in model.get("properties", ())}
    assert len(keys) > 80
    pages = [REFERENCE / f"{name}.md" for name in ("scenario-format", "installing", "images", "nodes")]
    assert keys - words_in_code(*pages) == set()


def test_the_table_of_causes_has_every_cause_in_its_order():
    section = (REFERENCE / "verdicts.md").read_text().partition("\n## Causes\n")[2]
    assert re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE) == list(Cause)


def test_every_shape_of_the_audit_is_named():
    assert set(SHAPES) - words_in_code(REFERENCE / "audit.md", REFERENCE / "behaviour.md") == set()


def test_the_index_links_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)\)", (REFERENCE / "README.md").read_text()))
    assert linked == {page.name for page in REFERENCE.glob("*.md")} - {"README.md"}


@pytest.mark.slow
def test_the_options_in_the_docs_are_those_of_the_plugin(project):
    options = set(re.findall(OWN_OPTION, project.run("--help").text))
    reference = (REFERENCE / "command-line.md").read_text()
    assert len(options) > 12
    assert options - set(re.findall(f"`({OWN_OPTION})", reference)) == set()
    assert {option for page in MANUAL for option in re.findall(OWN_OPTION, page.read_text())} - options == set()
