"""Scenario files as people write them: the forms that mean the same, and the mistakes."""

import random
import textwrap

import pytest
import yaml
from project import REPOSITORY

from pytest_opregress.errors import InputError
from pytest_opregress.install.validation import load_checked
from pytest_opregress.kube.objects import walk

CLEAN = """\
title: Café
timeout: 120s
cluster:
  kubernetes: "1.30"
  nodes:
    - {name: a, taints: ["x=y:NoSchedule"]}
    - {name: b, taints: ["x=y:NoSchedule"]}
steps:
  - expect: {pods: deployment/x}
"""
STEPS = "steps:\n  - expect: {pods: deploy/x}\n"


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, name="scenario.yaml", **variables):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return load_checked(file, variables)

    return write_and_load


def meaning(variants):
    content = variants[0].content
    return content.title, content.timeout, content.cluster.versions.minors, content.cluster.nodes, content.steps


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        f"---\n# nothing\n---\n{CLEAN}...\n---\n",
        CLEAN.replace("- {name: a", "- &a {name: a").replace('b, taints: ["x=y:NoSchedule"]', "b, <<: *a"),
        CLEAN.replace('"1.30"', "1.30"),
        CLEAN.replace('"1.30"', "v1.30"),
        CLEAN.replace('"1.30"', "${v}") + "vars: {v: 1.30}\n",
        CLEAN.replace("120s", "120"),
        CLEAN.replace("120s", "2m"),
        CLEAN.replace("deployment/", "Deployment/"),
        CLEAN.replace("deployment/", "deploy/"),
    ],
)
def test_same_as_the_clean_form(load, content):
    assert meaning(load(content)) == meaning(load(CLEAN))


@pytest.mark.parametrize(("file", "name"), [("mes scénarios/scenario.yml", "mes scénarios"), ("a.scenario.yml", "a")])
def test_the_name_comes_from_the_folder_or_the_file(load, file, name):
    assert load(CLEAN, file)[0].scenario == name


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("", 1, "the file is empty"),
        ("title:\xa0x\n" + STEPS, 1, "no-break space"),
        (f"```yaml\n{STEPS}```", 1, "Markdown fence"),
        ("titel: x\n" + STEPS, 1, "did you mean 'title'"),
        (STEPS + "  - expect: {pods: a=b, everynode: worker}\n", 3, "did you mean 'everyNode'"),
        ("title: a\ntitle: b\n" + STEPS, 2, "duplicate key 'title' (first on line 1)"),
        ("steps:\n\t- expect: {pods: a=b}\n", 2, "use spaces"),
        ("cluster:\n  nodes:\n    - {name: a, taints: [x=y]}\n" + STEPS, 3, "like x=y:NoSchedule"),
        ("cluster:\n  nodes:\n    - {name: a, taints: ['x:Noschedule']}\n" + STEPS, 3, "did you mean 'NoSchedule'"),
        ("cluster:\n  defaultNodeSelector: worker\n" + STEPS, 2, "key=value"),
        ("cluster:\n  defaultNodeSelector: a=“”\n" + STEPS, 2, "curly quotes"),
        (
            STEPS + "  - patch: {object: ns/a, merge: {metadata: {annotations: {openshift.io/node-selector: “”}}}}",
            3,
            "curly",
        ),
        ("steps:\n  - expect: {pods: 'a=(b'}\n", 2, "bad label selector"),
        ("steps:\n  - expect: {pods: deploymnt/x}\n", 2, "did you mean 'deployment'"),
        ("steps:\n  - expect: {pods: a=b, nodes: workers}\n", 2, "did you mean 'worker'"),
        ("steps:\n  - expect: {pods: a=b, nodes: zone=east}\n", 2, "matches no node"),
        ("steps:\n  - expect:\n      pods: a=b\n      nodes:\n", 4, "has no value"),
        ("steps:\n  - drain: !control-plane\n", 2, "in quotes"),
        ("vars: {side: a}\nsteps:\n  - apply: ${sied}\n  - expect: {pods: a=b}\n", 3, "did you mean 'side'"),
        ("vars: {a: '${b}', b: '${a}'}\ntitle: ${a}\n" + STEPS, 1, "refers to itself"),
        ("steps:\n  - expect: {pods: ${x}}\n", 2, "needs quotes"),
        ("cluster: {kubernetes: 1.3}\n" + STEPS, 1, "choose 1.20 or later"),
        ("cluster: {kubernetes: '<1.25', podSecurity: baseline}\n" + STEPS, 1, "1.25 or later"),
        ("version: 2\n" + STEPS, 1, "upgrade"),
        (STEPS + "    only: [fixd]\nvariants: {fixed: {}}\n", 3, "did you mean 'fixed'"),
        (STEPS + "variants:\n  a:\n    symptom: {cause: Missing, step: b}\n", 5, "no step named 'b'"),
        (STEPS + "variants:\n  a:\n    symptom: {cause: Pending}\n", 5, "choose from"),
        (STEPS + "variants:\n  a:\n    symptom: {cause: Missing, text: []}\n", 5, "would match anything"),
        (STEPS + "variants:\n  a:\n    symptom:\n", 5, "has no value"),
        (STEPS + "    only: [a]\nvariants:\n  a: {}\n  b: {}\n", 6, "'b' checks nothing"),
        ("steps:\n  - delete: pod/a\n", 1, "checks nothing"),
        (STEPS + "    delete: pod/a\n", 2, "its own `- `"),
        (STEPS + "  - run: make test\n", 3, "there is no shell"),
        (STEPS + "  - apply: scenaro.yaml\n", 3, "did you mean 'scenario.yaml'"),
        (STEPS + "  - apply: {objects: [{kind: Pod}]}\n", 3, "no apiVersion"),
        (STEPS + "  - expect: {pods: a=b, absent: true}\n", 3, "count: 0"),
        (STEPS + "  - apply: {objects: [{}], repeat: 10001}\n", 3, "limit of 10,000"),
        ("cluster: {nodes: [{name: a, count: 3000}, {name: b, count: 3000}]}\n" + STEPS, 1, "limit of 5,000"),
        ("title: caf\xe9\n".encode("latin-1"), 1, "save it as UTF-8"),
    ],
)
def test_a_mistake_names_its_line_and_remedy(load, content, line, words):
    with pytest.raises(InputError) as caught:
        load(content)
    assert [p.line for p in caught.value.problems if words in p.message] == [line], str(caught.value)
    assert f"scenario.yaml:{line}: " in str(caught.value)


def test_all_mistakes_come_at_once_and_each_only_once(load):
    content = """\
        titel: x
        timeout: soon
        timeout: never
        steps:
          - expect: {pods: a=b, nodes: "${nope}"}
          - expect: {pods: a=b, count: many}
          - apply: not-there.yaml
          - expect: {pods: a=b, nodes: wroker}
        variants: {a: {}, b: {}}
    """
    with pytest.raises(InputError) as caught:
        load(content)
    assert [problem.line for problem in caught.value.problems] == [1, 2, 3, 5, 6, 7, 8]


def test_a_broken_manifest_is_reported_at_its_own_line(load, tmp_path):
    (tmp_path / "app.yaml").write_text("apiVersion: v1\nkind: Pod\nmetadata: {name: a}\n---\nkind: Pod\n")
    with pytest.raises(InputError, match=r"app\.yaml:5: this object has no apiVersion"):
        load(STEPS + "  - apply: app.yaml\n")


def test_var_precedence_and_types(load):
    content = """\
        vars: {a: top, b: top, c: top, n: 1, both: "${a}-${variant}"}
        title: ${a} ${b} ${c} ${both} $${a}
        steps:
          - expect:
              object: deploy/x
              matches:
                unquoted: ${n}
                quoted: "${n}"
        variants:
          v: {vars: {b: variant, c: variant}}
    """
    content = load(content, c="command", n="3")[0].content
    assert content.title == "top variant command top-v ${a}"
    assert content.steps[0].expect.matches == {"unquoted": 3, "quoted": "3"}


def test_a_path_from_the_command_line_starts_in_the_working_directory(load, tmp_path, monkeypatch):
    for folder in ("here", "scenario"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "app.yaml").write_text("{apiVersion: v1, kind: Pod, metadata: {name: a}}")
    monkeypatch.chdir(tmp_path / "here")
    content = STEPS + "  - apply: ${app}\nvars: {app: app.yaml}\n"
    assert load(content, "scenario/scenario.yaml")[0].content.steps[1].apply.path.parent.name == "scenario"
    assert load(content, "scenario/scenario.yaml", app="app.yaml")[0].content.steps[1].apply.path.parent.name == "here"


@pytest.mark.parametrize("seed", range(5))
def test_a_damaged_file_never_gives_a_traceback(tmp_path, seed):
    chance, file = random.Random(seed), tmp_path / "scenario.yaml"
    whole = (REPOSITORY / "tests" / "stored" / "format-1.yaml").read_text()
    oddities = [None, [], {}, [[]], [None], {"a": None}, "", 0, True, 1.5, "${nope}", "${", "*", ["${chart}"]]
    refusals = []
    for _ in range(60):
        content = yaml.safe_load(whole)
        for mapping in chance.sample([mapping for mapping in walk(content) if mapping], 2):
            mapping[chance.choice(list(mapping))] = chance.choice(oddities)
        file.write_text(yaml.safe_dump(content))
        try:
            load_checked(file)
        except InputError as error:
            refusals += error.problems
    assert len(refusals) > 60
    assert all(problem.line for problem in refusals)
