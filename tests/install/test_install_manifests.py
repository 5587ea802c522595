"""Manifests, installed by the real kubectl."""

import pytest
from builders import deployment, failure, pod, thing, widget, widget_crd
from charts import write_objects
from project import notes_of


def test_each_refusal_is_a_finding_and_the_rest_is_installed(operator_cluster, tmp_path):
    typo = deployment("typo", nodeSelectr={"a": "b"})
    early = thing("ConfigMap", "early", namespace="late")
    file = write_objects(tmp_path / "a.yaml", typo, early, thing("Namespace", "late"), thing("ConfigMap", "good"))
    error = failure(operator_cluster.install, file)
    assert [finding.cause for finding in error.findings] == ["Rejected"] * 2
    assert ('unknown field "spec.template.spec.nodeSelectr"' in str(error), '"late" not found' in str(error)) == (
        True,
        True,
    )
    assert "opregress-" not in str(error), "it names the user's file, and not the plugin's copy"
    operator_cluster.expect_object("cm/good")


def test_a_refused_patch_is_not_quoted(operator_cluster, tmp_path):
    operator_cluster.install(write_objects(tmp_path / "a.yaml", thing("ConfigMap", "a", immutable=True)))
    changed = write_objects(tmp_path / "a.yaml", thing("ConfigMap", "a", immutable=True, data={"a": "private"}))
    text = str(failure(operator_cluster.install, changed))
    assert ("immutable" in text, "private" in text) == (True, False)


def test_server_side_mode_takes_what_is_too_big_and_a_pod_finds_its_new_namespace(operator_cluster, tmp_path):
    big = thing("ConfigMap", "big", data={"a": "x" * 300_000})
    file = write_objects(tmp_path / "a.yaml", thing("Namespace", "new"), pod("a", namespace="new"), big)
    error = failure(operator_cluster.install, file)
    assert (len(error.findings), "serverSide: true" in error.findings[0].hint) == (1, True)
    operator_cluster.install(file, server_side=True)
    operator_cluster.expect_object("cm/big")


@pytest.mark.operator_cluster(images={"example.test/app": {"use": "example.test/other:2"}})
def test_skip_the_stubs_and_images_apply(operator_cluster, tmp_path):
    web = deployment("web", namespace="new", container={"envFrom": [{"secretRef": {"name": "login"}}]})
    file = write_objects(tmp_path / "a.yaml", thing("Namespace", "new"), web, widget("a"), thing("Nothing", "a"))
    operator_cluster.install(file, skip="Nothing", missing_crds="stub", missing_secrets="stub")
    operator_cluster.expect_pods("all", cel="self.spec.containers[0].image == 'example.test/other:2'")
    assert "stubbed customresourcedefinition/widgets" in notes_of(operator_cluster)


def test_an_uninstall_that_hangs_names_the_finalizer(operator_cluster, tmp_path):
    operator_cluster.install(write_objects(tmp_path / "crds.yaml", widget_crd()))
    held = widget("a", metadata={"finalizers": ["example.test/hold"]})
    operator_cluster.install(write_objects(tmp_path / "sample.yaml", held, thing("ConfigMap", "a")))
    error = failure(operator_cluster.uninstall, "sample.yaml", timeout=600)
    assert (error.cause, "waits for the finalizers example.test/hold" in str(error)) == ("Mismatch", True)


def test_the_name_of_the_file_is_not_the_refusal(operator_cluster, tmp_path):
    file = write_objects(tmp_path / "quota.yaml", thing("ConfigMap", "a", namespace="absent"))
    assert failure(operator_cluster.install, file, refused="quota").cause == "Rejected"
    operator_cluster.install(file, refused='namespaces "absent" not found')


def test_a_removed_api_is_not_taken_for_a_missing_crd(operator_cluster, tmp_path):
    file = write_objects(tmp_path / "a.yaml", thing("Deployment", "a", "apps/v1beta1"))
    assert "`unservedAPIs: skip`" in failure(operator_cluster.install, file).findings[0].hint


def test_the_hint_for_an_object_that_comes_with_its_crd(operator_cluster, tmp_path):
    error = failure(operator_cluster.install, write_objects(tmp_path / "all.yaml", widget_crd(), widget("a")))
    assert "it comes together with its CRD" in error.findings[0].hint


def test_an_expected_refusal_does_not_hide_another(operator_cluster, tmp_path):
    file = write_objects(tmp_path / "all.yaml", deployment("a", replicas=-1), deployment("b", restartPolicy="Never"))
    (finding,) = failure(operator_cluster.install, file, refused="greater than or equal to 0").findings
    assert "restartPolicy" in finding.message


@pytest.mark.operator_cluster(images={"ko://example.test/cmd/keyed": {}})
def test_an_installer_leaves_a_ko_image_as_it_is_unless_it_has_a_key(operator_cluster, tmp_path):
    made = [deployment(name, image=f"ko://example.test/cmd/{name}") for name in ("keyed", "shipped")]
    operator_cluster.install(write_objects(tmp_path / "all.yaml", *made))
    operator_cluster.expect_pods("deploy/keyed")
    assert "InvalidImageName" in str(failure(operator_cluster.expect_pods, "deploy/shipped"))
