"""The Go example from real images. Its own scenario runs it from `files`, and on kind from its Dockerfile."""

import shutil

import pytest
import yaml
from project import REPOSITORY
from registry import crane, push_image, running_registry

EXAMPLE = REPOSITORY / "examples/go-operator"
pytestmark = pytest.mark.usefixtures("sandbox")
RIGHT = {("store-on-windows", "buggy"): "reproduced", ("store-on-windows", "fixed"): "verified"}


@pytest.fixture(scope="module")
def repository():
    with running_registry() as address:
        for variant in ("buggy", "fixed"):
            files = {"/manager": EXAMPLE / "bin" / variant / "manager"}
            push_image(f"{address}/store:{variant}", files, entrypoint=["/manager"], user="65532:65532")
        yield f"{address}/store"


def scenario_with(project, controller):
    scenario = yaml.safe_load((EXAMPLE / "scenario.yaml").read_text())
    scenario |= {"include": str(EXAMPLE / "images.yaml"), "images": {"controller": controller}}
    (project.path / "config").symlink_to(EXAMPLE / "config")
    return project.write("scenario.yaml", scenario)


def test_pulled(project, repository, backend_options):
    scenario = scenario_with(project, {"pull": True, "use": repository + ":${variant}"})
    outcome = project.run(scenario, *backend_options)
    assert outcome.verdicts == RIGHT, outcome.text
    # The manager puts its operand back while it is being stopped, and the reset must cope with that.
    assert outcome.text.count("creating the kind cluster") == (1 if backend_options else 0)


def test_from_an_archive(project, repository, backend_options):
    crane("pull", f"{repository}:fixed", project.path / "fixed.tar")
    outcome = project.run(
        scenario_with(project, {"archive": "fixed.tar"}), "--scenario-variant=fixed", *backend_options
    )
    assert list(outcome.verdicts.values()) == ["verified"], outcome.text


def test_the_command_lines_image_takes_the_place_of_the_files(project, repository):
    swap = f"--scenario-image=controller={repository}:buggy"
    outcome = project.run(
        scenario_with(project, {"files": {"/manager": "bin/fixed/manager"}}), "--scenario-variant=fixed", swap
    )
    assert [(result["verdict"], result["cause"]) for result in outcome.results.values()] == [("regressed", "WrongNode")]


@pytest.mark.parametrize(("variant", "found"), [("buggy", ["deployment of store/orders (store)"]), ("fixed", [])])
def test_the_audit_finds_the_operands_placement_bug(project, variant, found):
    images = {"include": str(EXAMPLE / "images.yaml"), "vars": {"build": variant}}
    sample = f"--audit-sample={EXAMPLE}/config/samples/store.yaml"
    audit = [f"--audit-operator={EXAMPLE}/config/default", f"--audit-images={project.write('images.yaml', images)}"]
    outcome = project.run(*audit, sample, "-k", "plain-install or windows")
    assert outcome.verdicts["plain-install", "default"] == "verified", outcome.text
    windows = outcome.results["windows-node", "default"]
    assert ([finding["workload"] for finding in windows["findings"]], windows["isBlocked"]) == (found, False)


def test_the_first_scenario_of_a_copy_with_none_is_verified(project):
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*scenario.yaml", "bin"))
    text = project.run("--scenario-init").text
    assert "next:\n  CGO_ENABLED=0 go build -o bin/fixed/manager ./cmd\n  pytest\n" in text
    (project.path / "bin").symlink_to(EXAMPLE / "bin")
    (result,) = project.run().results.values()
    assert result["verdict"] == "verified", result["explanation"]
    assert any("pods store.example.com/orders" in step["title"] for step in result["steps"])


def test_the_fixed_build_is_clean_in_every_shape_about_behaviour(project):
    audit = [f"--audit-operator={EXAMPLE}/config/default", f"--audit-binary={EXAMPLE}/bin/fixed/manager"]
    outcome = project.run(*audit, "-k", "behaviour")
    assert outcome.verdicts.pop(("big-cluster", "default")) == "skipped"  # The example has no memory limit.
    assert list(outcome.verdicts.values()) == ["verified"] * 11, outcome.text
