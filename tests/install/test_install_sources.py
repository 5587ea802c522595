"""Where a release comes from: a git ref, a registry or a chart repository. All are on this machine."""

import functools
import subprocess
from http.server import SimpleHTTPRequestHandler

import pytest
from builders import TOLERATE_ALL, deployment, expect
from charts import chart, told, write_objects
from loopback import serving
from project import git
from registry import PROGRAMS, running_registry

from pytest_opregress.errors import InputError
from pytest_opregress.install.validation import load_checked

pytestmark = pytest.mark.slow

TAINTED = {"nodes": [{"name": "worker", "taints": ["a=b:NoSchedule"]}]}


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and "report" not in file.name}


@pytest.fixture
def repository(project):
    """v1.10 has the bug, in a library chart and in a base that export-ignore hides. The work tree has the fix."""
    folder = project.path / "an operator"

    def write(**spec):
        chart(folder / "library", deployment("op", **spec), name="library")
        write_objects(folder / "base/op.yaml", deployment("op", **spec))

    chart(folder / "chart", dependencies=[{"name": "library", "version": "1.0.0", "repository": "file://../library"}])
    write_objects(folder / "base/kustomization.yaml", {"resources": ["op.yaml"]})
    write_objects(folder / "overlay/kustomization.yaml", {"resources": ["../base"]})
    write_objects(folder / "gone/op.yaml", deployment("op"))
    (folder / ".gitattributes").write_text("base export-ignore\n")
    write()
    for words in (["init"], ["add", "."], ["commit", "-m1"], ["tag", "v1.10"], ["rm", "-r", "gone"], ["commit", "-m2"]):
        git(folder, *words)
    write(tolerations=TOLERATE_ALL)
    return folder


def test_the_buggy_variant_is_a_tag_and_the_fixed_one_the_work_tree(project, repository, monkeypatch):
    buggy = {"vars": {"ref": "v1.10"}, "symptom": {"cause": "Unschedulable"}}
    cases = {"chart": "install", "overlay": "install", "base": "apply", "gone": "install"}
    for name, action in cases.items():
        step = {action: {"path": str(repository / name), "ref": "${ref}"}}
        variants = {"buggy": buggy} | ({} if name == "gone" else {"fixed": {"vars": {"ref": ""}}})
        project.scenario(name, step, expect(pods="deploy/op"), cluster=TAINTED, variants=variants)
    monkeypatch.setenv("GIT_DIR", str(project.path / "as a git hook would set it"))
    before = files_of(repository)
    outcome = project.run()
    assert sorted(outcome.verdicts.values()) == ["reproduced"] * 4 + ["verified"] * 3, outcome.text
    assert "v1.10 is the commit " in outcome.results["chart", "buggy"]["notes"][0]
    assert files_of(repository) == before


def test_bad_sources_are_errors_before_any_cluster(project, repository):
    git(project.path, "clone", "--depth=1", repository.as_uri(), "shallow")
    broken = chart(project.path / "broken", "{{ if }}")
    lost = chart(project.path / "lost", dependencies=[{"name": "a", "version": "1", "repository": "file://../a"}])
    base, fine = str(repository / "base"), chart(project.path / "fine", told(a=1))
    cases = {
        "shallow": ({"path": str(project.path / "shallow/base"), "ref": "v1.10"}, "git fetch --unshallow --tags"),
        "typo": ({"path": base, "ref": "v1.1O"}, "did you mean 'v1.10'"),
        "absent": ({"path": base + "s", "ref": "v1.10"}, "v1.10:bases does not exist: did you mean 'base'"),
        "outside": ({"path": str(fine), "ref": "v1"}, "to lie in a git repository"),
        "syntax": (str(broken), "demo/templates/all.yaml:1"),
        "dependency": (str(lost), "its dependency file://../a leads to"),
    }
    for name, (step, _) in cases.items():
        project.scenario(name, {"install": step}, variants={"a": {"symptom": {"cause": "Rejected"}}})
    project.scenario("release", {"install": str(fine)}, {"uninstall": "dmeo"})
    outcome = project.run("--log-cli-level=DEBUG")
    for name, (_, words) in cases.items():
        result = outcome.results[name, "a"]
        assert (result["verdict"], words in result["explanation"]) == ("error", True), result["explanation"]
    assert "did you mean 'demo'" in outcome.results["release", "default"]["explanation"]
    assert "boot" not in outcome.text


def test_a_broken_values_file_is_refused_with_its_line_as_a_manifest_is(project):
    values = project.write("values.yaml", "a: [")
    file = project.scenario(
        "a", {"install": {"path": str(chart(project.path / "fine", told(a=1))), "values": str(values)}}
    )
    with pytest.raises(InputError, match=r"values\.yaml:1: invalid YAML"):
        load_checked(file)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"install": {"path": "a.yaml", "ref": "--output=x"}}, "name a git tag, branch or commit"),
        ({"install": {"chart": "./a"}}, "for a folder, use `path`"),
        ({"install": {"chart": "oci://a.test/a", "ref": "v1"}}, "`ref` goes only with `path`"),
        ({"install": {"path": "a.yaml", "version": "1"}}, "for a git tag, write `ref`"),
        ({"install": {"path": "a.yaml", "values": {"a": 1}}}, "is for Helm charts"),
        ({"install": {"path": "a.yaml", "installMode": "OwnNamespace"}}, "are for OLM bundles"),
        ({"uninstall": "a"}, "no `install` step comes before"),
    ],
)
def test_keys_that_do_not_fit_are_refused_with_their_line(project, step, words):
    write_objects(project.path / "scenarios/a/a.yaml", deployment("a"))
    file = project.scenario("a", step)
    with pytest.raises(InputError, match=rf"scenario.yaml:\d+: .*{words}"):
        load_checked(file)


class Repository(SimpleHTTPRequestHandler):
    """It serves the same files again under /private, to those who log in."""

    def do_GET(self):
        if self.path.startswith("/private/") and self.headers["Authorization"] != "Basic dTpw":
            return self.send_error(401)
        self.path = self.path.removeprefix("/private")
        return super().do_GET()


@pytest.fixture
def chart_repository(project):
    (folder := project.path / "served").mkdir()
    with serving(functools.partial(Repository, directory=folder)) as server:
        yield folder, f"http://127.0.0.1:{server.server_port}"


def test_remote_charts_and_dependencies(project, chart_repository, monkeypatch):
    def helm(*words):
        subprocess.run([PROGRAMS.path("helm"), *words], check=True)

    served, url = chart_repository
    with running_registry() as registry:
        for version in ("1.0.0", "2.0.0"):
            helm(
                "package", chart(project.path / version, told(version=".Chart.Version"), version=version), "-d", served
            )
            helm("push", served / f"demo-{version}.tgz", f"oci://{registry}/charts", "--plain-http")
        helm("repo", "index", served)
        login = {"name": "mine", "url": f"{url}/private", "username": "u", "password": "p"}
        monkeypatch.setenv("HELM_REPOSITORY_CONFIG", str(project.write("repos.yaml", {"repositories": [login]})))
        steps = {
            "oci": {"chart": f"oci://{registry}/charts/demo", "version": "1.0.0"},
            "repository": {"chart": f"{url}/demo", "version": "<2"},
            "archive": {"chart": f"{url}/demo-1.0.0.tgz"},
            "private": {"chart": f"{url}/private/demo", "version": "1.0.0"},
            "local-archive": {"path": str(served / "demo-1.0.0.tgz")},
        }
        for name, place in {
            "from-oci": f"oci://{registry}/charts",
            "from-repository": url,
            "from-alias": "@mine",
        }.items():
            needs = [{"name": "demo", "version": "1.0.0", "repository": place}]
            steps[name] = {"path": str(chart(project.path / name, name="top", dependencies=needs))}
        for name, step in steps.items():
            project.scenario(name, {"install": step}, expect(object="cm/told", matches={"data": {"version": "1.0.0"}}))
        absent = {"install": steps["oci"] | {"version": "3.0.0"}}
        project.scenario("absent", absent, variants={"default": {"symptom": {"cause": "Rejected"}}})
        outcome = project.run()
    verdicts = {name: verdict for (name, _), verdict in outcome.verdicts.items()}
    assert verdicts == dict.fromkeys(steps, "verified") | {"absent": "error"}, outcome.text
    assert list(project.path.glob("from-*/charts")) + list(project.path.glob("from-*/Chart.lock")) == []


def test_a_no_break_space_in_a_template_is_an_error_before_any_step(project):
    chart(project.path / "chart", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n\xa0\xa0size: large")
    project.scenario("pasted", {"install": "../../chart"})
    (result,) = project.run().results.values()
    assert "chart/templates/all.yaml (as rendered):5: a no-break space" in result["explanation"]
    assert (result["verdict"], [step["status"] for step in result["steps"]]) == ("error", ["not run"])
