"""The `include` key, in a scenario, in a marker and for the audit."""

import sys
import textwrap

import pytest
from builders import deployment
from charts import write_objects

from pytest_opregress.audit.subject import read_images
from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.errors import InputError
from pytest_opregress.install.validation import load_checked

EXPECT = "steps:\n  - expect: {pods: all}\n"
INCLUDING = f"include: ../shared/common.yaml\n{EXPECT}"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The scenario is in `own`, and each other file in `shared`."""
    monkeypatch.chdir(tmp_path)

    def write_and_load(scenario=INCLUDING, variables=None, **shared):
        files = {"own/scenario.yaml": scenario} | {f"shared/{name}.yaml": text for name, text in shared.items()}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return load_checked(tmp_path / "own/scenario.yaml", variables)

    return write_and_load


def test_the_scenarios_keys_win_and_its_steps_come_last(load):
    (variant,) = load(
        """
        include: [../shared/first.yaml, ../shared/second.yaml]
        vars: {a: own}
        cluster: {nodes: [{name: own}]}
        images: {op: {user: "1"}}
        steps: [{name: "${a} ${b} ${c}", expect: {pods: all}}]
        """,
        first="""
        include: base.yaml
        vars: {a: first, b: first, c: first}
        cluster: {nodes: [{name: first}], addons: [storage]}
        images: {"op:1": {pull: true}, other: {pull: true}}
        steps: [{name: "first ${a}", run: [x]}]
        """,
        second="{include: base.yaml, vars: {b: second}, steps: [{name: second, run: [x]}]}",
        base="steps: [{name: base, run: [x]}]",
    )
    content = variant.content
    assert [step.name for step in content.steps] == ["base", "first own", "second", "own second first"]
    assert ([group.name for group in content.cluster.nodes], content.cluster.addons) == (["own"], ["storage"])
    assert {key: spec.pull for key, spec in content.images.items()} == {"op": False, "other": True}


def test_a_path_starts_at_the_file_in_which_it_is_written(load, tmp_path):
    (variant,) = load(
        """
        include: ../shared/common.yaml
        vars: {mine: bin/a, word: fixed}
        images: {own: {files: {/a: "${theirs}/x", /b: bin/b}}}
        steps: [expect: {pods: all}]
        """,
        {"given": "bin/c"},
        common="""
        vars: {theirs: ./bin, image: op}
        cluster: {admission: {EventRateLimit: limits.yaml}}
        images:
          ${image}:
            files: {/a: "${mine}", /b: "${word}/b", /c: "${given}", /d: "${theirs}"}
            entrypoint: [limits.yaml]
        steps: [apply: limits.yaml]
        """,
        limits="{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
    )
    images = variant.content.images
    paths = [*images["op"].files.values(), *images["own"].files.values(), variant.content.steps[0].apply.path]
    assert [str(path.relative_to(tmp_path)) for path in paths] == [
        *("own/bin/a", "shared/fixed/b", "bin/c", "shared/bin", "shared/bin/x", "own/bin/b", "shared/limits.yaml")
    ]
    assert images["op"].entrypoint == ["limits.yaml"]
    assert "ConfigMap" in variant.content.cluster.admission["EventRateLimit"].text


def test_a_var_from_another_file_is_still_found_by_a_command(load, tmp_path):
    (variant,) = load(
        INCLUDING + """  - run: ["${tool}", "${script}"]""", common="vars: {tool: '${python}', script: common.yaml}"
    )
    assert variant.content.steps[1].run == [sys.executable, str(tmp_path / "shared/common.yaml")]


def test_variants_fill_and_choose_the_included_steps(load):
    buggy, fixed = load(
        INCLUDING + "variants: {buggy: {vars: {word: bad}}, fixed: {}}",
        common='{vars: {word: good}, steps: [{run: [echo, "${word}"]}, {only: fixed, run: [more]}]}',
    )
    assert [step.run for step in buggy.content.steps] == [["echo", "bad"], None]
    assert [step.run for step in fixed.content.steps] == [["echo", "good"], ["more"], None]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_included_file_may_be_saved_as_on_windows(load, encoding):
    (variant,) = load(common="steps:\r\n  - {name: é, run: [x]}\r\n".encode(encoding))
    assert variant.place_of_step(0) == 'shared/common.yaml:2, step "é"'


@pytest.mark.parametrize(
    ("common", "expected"),
    [
        ("\nsteps:\n  - expct: {}", "shared/common.yaml:3: unknown key 'expct'"),
        ("steps:\n  - run: [a]\n  - run: [a, '${b}']", "shared/common.yaml:3: unknown var ${b}"),
        ("steps:\n  - apply: gone.yaml", "shared/common.yaml:2: shared/gone.yaml does not exist"),
        ("steps:\n  - run: [a]\n    only: buggy", "shared/common.yaml:3: `only` names the unknown variant"),
        ("vars: {a: op}\nimages:\n  ${a}: {pul: true}", "shared/common.yaml:3: unknown key 'pul'"),
        ("\ncluster:\n  nodes: [{name: a}, {name: a}]", "shared/common.yaml:2: cluster: two node groups"),
        ("vars: {}\nvars: {}", "shared/common.yaml:2: duplicate key"),
        ("\nnamespace: a", "shared/common.yaml:2: `namespace` cannot be included"),
        ("imags: {}", "shared/common.yaml:1: unknown key 'imags': did you mean 'images'?"),
        ("images: [a]", "shared/common.yaml:1: images: must be a mapping"),
        ("version: 2", "shared/common.yaml:1: version: this release reads format version 1"),
        ("a: [", "invalid YAML"),
        ("include:", "shared/common.yaml:1: include: has no value"),
        ("include:\n  - comon.yaml", "shared/common.yaml:2: include: shared/comon.yaml does not exist: did you mean"),
        ("include: .", "shared/common.yaml:1: include: shared is not a file"),
        ("include: ${x}/a.yaml", "has a var, which cannot choose a file"),
        ("include: common.yaml", "each other (shared/common.yaml -> shared/common.yaml)"),
        ("include: ../own/scenario.yaml", "(own/scenario.yaml -> shared/common.yaml -> own/scenario.yaml)"),
    ],
)
def test_a_mistake_is_named_where_it_stands(load, common, expected):
    with pytest.raises(InputError) as error:
        load(common=common)
    assert expected in str(error.value)


def test_the_scenarios_own_mistakes_keep_their_lines(load):
    with pytest.raises(InputError, match=r"^own/scenario.yaml:5: unknown key 'pod'"):
        load(INCLUDING + "  - expect:\n      pod: all", common="steps: [run: [a], run: [b]]")


@pytest.mark.parametrize("name", ["base.scenario", "scenario-base"])
def test_a_file_that_pytest_would_collect_cannot_be_included(load, name):
    with pytest.raises(InputError, match=r"own/scenario.yaml:1: include: pytest would take .* like common.yaml"):
        load(INCLUDING.replace("common", name), **{name: EXPECT})


def test_the_limits_hold_for_all_the_files_together(load):
    with pytest.raises(InputError, match="limit of 50 included files"):
        load(common="include: f0.yaml", **{f"f{number}": f"include: f{number + 1}.yaml" for number in range(60)})
    with pytest.raises(InputError, match="limit of 1000 steps"):
        load(common="steps:\n" + "  - run: [a]\n" * 1000)


def test_the_secrets_of_an_included_file_are_known(load):
    (variant,) = load(
        common="""
        vars: {password: hunter2-in-a-var}
        images: {op: {run: [op, --password=hunter2-in-an-image]}}
        steps: [run: [kubectl, create, secret, generic, a, --from-env-file=login.yaml]]
        """,
        login="key=hunter2-in-a-file",
    )
    assert "hunter2" not in variant.secrets.text("hunter2-in-a-var hunter2-in-an-image hunter2-in-a-file")


@pytest.mark.parametrize(
    ("used", "unused"), [(["a", "own"], []), (["a"], ["own"]), (["own"], ["a"]), (["c"], ["a", "own"])]
)
def test_one_of_an_included_files_programs_is_enough(load, tmp_path, used, unused):
    (variant,) = load(INCLUDING + "images: {own: {run: [x]}}", common="images: {a: {run: [x]}, b: {run: [x]}, c: {}}")
    plan = ImagePlan(variant.content.images, tmp_path, {}, variant.included_images)
    for image in used:
        plan.note_use(image)
    assert [key for key, _ in plan.unused_programs()] == unused


def test_the_audit_takes_the_images_of_a_file_to_include(load, tmp_path):
    load(
        common="{include: base.yaml, vars: {build: new}, steps: [run: [x]]}", base="images: {op: {archive: '${build}'}}"
    )
    assert read_images(tmp_path / "shared/common.yaml")["op"].archive == tmp_path / "shared/new"


def test_a_mistake_about_nodes_is_named_where_it_stands(load):
    with pytest.raises(InputError, match=r"^shared/common.yaml:2: 'wroker' matches no node"):
        load(common="steps:\n  - drain: wroker")


def test_an_included_command_runs_in_its_files_folder(project):
    write_objects(project.path / "shared/op.yaml", deployment("op"))
    project.write("shared/op.sh", "echo started in $(basename $PWD); exec sleep 600")
    steps = [{"run": ["test", "-f", "op.sh"]}, {"apply": "op.yaml"}]
    project.write("shared/common.yaml", {"images": {"example.test/app": {"run": ["sh", "op.sh"]}}, "steps": steps})
    own = [{"run": ["test", "-f", "scenario.yaml"]}, {"expect": {"log": "started in shared", "of": "deployment/op"}}]
    project.scenario("a", *own, include="../../shared/common.yaml", quiet="500ms")
    outcome = project.run()
    assert outcome.verdicts == {("a", "default"): "verified"}, outcome.text


def test_scenarios_and_python_tests_perform_the_included_steps(project):
    write_objects(project.path / "shared/op.yaml", deployment("op"))
    project.write(
        "shared/common.yaml",
        """
        vars: {wanted: op}
        cluster: {nodes: [{name: shared}]}
        steps:
          - apply: op.yaml
          - {expect: {pods: "deployment/${wanted}", nodes: shared}, timeout: "${patience}"}
        """,
    )
    project.write("shared/sound.yaml", {"include": "common.yaml", "vars": {"patience": "30s"}})
    project.write("shared/wrong.yaml", {"include": "common.yaml", "vars": {"patience": "1s", "wanted": "other"}})
    project.write("shared/unused.yaml", {"include": "sound.yaml", "images": {"nowhere": {"run": ["true"]}}})
    for name in ("sound", "wrong", "unused"):
        project.scenario(name, {"expect": {"pods": "deployment/op"}}, include=f"../../shared/{name}.yaml")
    project.write(
        "test_marked.py",
        """
        import pytest

        @pytest.mark.operator_cluster(include="shared/sound.yaml")
        def test_sound(operator_cluster):
            operator_cluster.expect_pods("deployment/op", nodes="shared")

        @pytest.mark.operator_cluster(include=["shared/wrong.yaml"])
        def test_wrong(operator_cluster):
            pass
        """,
    )
    outcome = project.run()
    results = {scenario.removeprefix("test_marked.py::"): result for (scenario, _), result in outcome.results.items()}
    assert {name: result["verdict"] for name, result in results.items()} == {
        "sound": "verified",
        "wrong": "regressed",
        "unused": "error",
        "test_sound": "verified",
        "test_wrong": "error",
    }, outcome.text
    assert "shared/common.yaml:5, step 2" in results["wrong"]["explanation"]
    assert "shared/common.yaml:5, step 2: Missing" in results["test_wrong"]["explanation"]
    assert "nothing used the `images` key 'nowhere' of shared/unused.yaml" in results["unused"]["explanation"]
    assert [step["line"] for step in results["sound"]["steps"]] == [1, 1, 3]


def test_an_own_image_key_covers_an_included_one_that_has_a_var(load):
    common = 'vars: {registry: example.test}\nimages: {"${registry}/app:1": {run: [old]}}'
    (variant,) = load(INCLUDING + "images: {example.test/app: {run: [new]}}", common=common)
    assert list(variant.content.images) == ["example.test/app"]


def test_an_included_file_spoils_no_later_look_and_spares_no_key_in_silence(project):
    images = {"example.test/db": {"run": ["sleep", "600"]}, "example.test/renamed": {"run": ["false"]}}
    objects = [deployment("db", image="example.test/db"), deployment("op")]
    project.write("common.yaml", {"images": images, "steps": [{"apply": {"objects": objects}}]})
    test = """
        import pytest
        @pytest.mark.operator_cluster(include="common.yaml", quiet="200ms")
        def test_a(operator_cluster):
            operator_cluster.expect_event("ScalingReplicaSet")
            operator_cluster.run(["true"], name="later")
            operator_cluster.expect_unchanged("deployment/op", since="later")
            operator_cluster.expect_event("ScalingReplicaSet", since="later", absent=True)
    """
    project.write("test_a.py", test)
    outcome = project.run()
    assert list(outcome.verdicts.values()) == ["verified"], outcome.text
    assert "warning: deployment/op only appeared to run, while nothing used the included" in outcome.text
