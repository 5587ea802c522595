"""What a real control plane would do to the owner's objects, were it not for the guard and the cleanup."""

import json
import signal
import subprocess

import pytest
from builders import apply, deployment, expect, pod, thing, widget_crd, workload
from claims import claim, with_claim
from fake_api import reference_to
from neighbours import SomeonesCluster
from project import api_of, cluster_of, eventually

from pytest_opregress.backends.existing import requests as bodies
from pytest_opregress.backends.existing.requests import HttpRequest
from pytest_opregress.kube.objects import labels_of, uid_of
from pytest_opregress.kube.resources import CONFIG_MAPS, DEPLOYMENTS, ENDPOINTS, PODS, VOLUMES, Resource
from pytest_opregress.programs.cache import Programs

pytestmark = [pytest.mark.slow, pytest.mark.own_planes]

ANY_CHECK = expect(object="namespace/default")
RELABEL = [{"op": "replace", "path": "/metadata/labels", "value": {"app": "loose"}}]
DELETING = {"whenDeleted": "Delete", "whenScaled": "Delete"}


@pytest.fixture
def cluster(operator_cluster, project):
    return SomeonesCluster(operator_cluster, project)


def pause(name):
    """A step that says that it has been reached, and waits to be let go."""
    return {"run": ["sh", "-c", f"touch ../../{name}; until [ -e ../../{name}.done ]; do sleep 0.1; done"]}


def reach(project, run, name):
    eventually(lambda: (project.path / name).exists() or run.poll() is not None)
    assert run.poll() is None, (project.path / "output-0.txt").read_text()


def without_events(inventory):
    """The volume controller keeps reporting on claims."""
    return {key: obj for key, obj in inventory.items() if obj["kind"] != "Event"}


def volume(name, storage_class, **spec):
    base = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": f"/{name}"}}
    return thing("PersistentVolume", name, spec=base | {"storageClassName": storage_class} | spec)


def stateful_set(name, storage_class, replicas=1, **extra):
    template = claim("data", storageClassName=storage_class)
    return workload("StatefulSet", name, extra={"replicas": replicas, "volumeClaimTemplates": [template], **extra})


def service(name, **spec):
    return thing("Service", name, spec={"ports": [{"port": 80}], **spec})


def patch(obj, merge):
    return {"patch": {"object": obj, "merge": merge}}


def kubectl(*words):
    return {"run": ["kubectl", "--namespace=team", *words]}


def helm(cluster, *words):
    program = Programs(print).path("helm")
    subprocess.run([program, *words, "--namespace=team", f"--kubeconfig={cluster.outer.kubeconfig}"], check=True)


def growing_crd():
    crd = json.loads(json.dumps(widget_crd()).replace("example.test", "growing.test").replace('"wd"', '"wg"'))
    size = {"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]}
    spec = {"type": "object", "properties": {"size": size, "note": {"type": "string"}}}
    crd["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    return crd


def test_what_would_take_or_spoil_something_of_the_owners_is_refused(cluster, project):
    cluster.outer.apply(growing_crd())
    cluster.outer.apply(
        [
            pod("bare"),
            workload("ReplicaSet", "loose") | {"metadata": {"name": "loose", "labels": {"app": "loose"}}},
            volume("bound", "manual"),
            claim("data-db-0", storageClassName="manual", volumeName="bound"),
            volume("free", "local"),
            volume("reserved", "any", claimRef={"namespace": "team", "name": "expected"}),
            claim("waiting", storageClassName="rare"),
            claim("classless"),
            stateful_set("store", "none", replicas=0, persistentVolumeClaimRetentionPolicy=DELETING),
            stateful_set("resting", "local", replicas=0),
            thing("StorageClass", "theirs", "storage.k8s.io/v1", provisioner="a.test/a"),
            service("front", selector={"app": "web"}),
            thing("Endpoints", "outside", subsets=[{"addresses": [{"ip": "198.18.0.9"}]}]),
            thing("Widget", "disk", "growing.test/v1", spec={"size": 1}),
        ],
        namespace="team",
    )
    cluster.outer.expect_object("pvc/data-db-0", {"status": {"phase": "Bound"}}, namespace="team")
    cluster.outer.expect_pods("replicaset/loose", namespace="team")
    scaler = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "theirs"}, "maxReplicas": 3}
    slice_keys = {
        "addressType": "IPv4",
        "endpoints": [],
        "metadata": {"labels": {"kubernetes.io/service-name": "front"}},
    }
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    refused = {
        "adopts-pod": ([apply(workload("DaemonSet", "bare"))], "daemonset/bare in namespace team would adopt pod/bare"),
        "protobuf": ([kubectl("create", "deployment", "loose", "--image=a")], "would adopt replicaset/loose"),
        "as-a-replica": ([apply(pod("a", {"app": "loose"}))], "would count as a replica of replicaset/loose"),
        "relabelled": (
            [apply(pod("a")), kubectl("patch", "pod/a", "--type=json", f"--patch={json.dumps(RELABEL)}")],
            "would count as a replica of replicaset/loose",
        ),
        "adopts-claim": ([apply(stateful_set("db", "manual"))], "would adopt persistentvolumeclaim/data-db-0"),
        "mounts-claim": (
            [apply(pod("a", **with_claim("data-db-0")))],
            "could write to persistentvolumeclaim/data-db-0",
        ),
        "by-class": ([apply(claim("a", storageClassName="local"))], "would bind persistentvolume/free"),
        "by-name": ([apply(claim("a", volumeName="free"))], "would bind persistentvolume/free"),
        "reserved": ([apply(claim("expected"))], "would bind persistentvolume/reserved"),
        "scaled": (
            [apply(stateful_set("a", "local", replicas=0)), kubectl("scale", "statefulset/a", "--replicas=1")],
            "would bind persistentvolume/free",
        ),
        "binds-claim": ([apply(volume("a", "rare"))], "would be bound by persistentvolumeclaim/waiting"),
        "same-disk": (
            [apply(volume("a", "a", hostPath={"path": "/bound/"}))],
            "same storage as persistentvolume/bound",
        ),
        "default-class": (
            [apply(thing("StorageClass", "a", "storage.k8s.io/v1", metadata=default, provisioner="a.test/a"))],
            "would become the class of persistentvolumeclaim/classless",
        ),
        "traffic": ([apply(deployment("web"))], "would get the traffic of service/front"),
        "endpoints": ([apply(service("outside"))], "would overwrite and delete endpoints/outside"),
        "slice": (
            [apply(thing("EndpointSlice", "a", "discovery.k8s.io/v1", **slice_keys))],
            "would take the traffic of service/front",
        ),
        "scaler": (
            [apply(thing("HorizontalPodAutoscaler", "a", "autoscaling/v2", spec=scaler))],
            "would scale deployment/theirs",
        ),
        "immutable": ([patch("configmap/theirs", {"immutable": True})], "a change to immutable could not be undone"),
        "toleration": (
            [patch("pod/bare", {"spec": {"activeDeadlineSeconds": 999}})],
            "spec.activeDeadlineSeconds could",
        ),
        "class": ([patch("pvc/classless", {"spec": {"storageClassName": "a"}})], "spec.storageClassName could not"),
        "replicas": ([patch("statefulset/store", {"spec": {"replicas": 1}})], "spec.replicas could not be undone"),
        "makes-claims": ([patch("statefulset/resting", {"spec": {"replicas": 1}})], "spec.replicas could not"),
        "made-default": (
            [patch("storageclass/theirs", {"metadata": default})],
            "classless in namespace team would get",
        ),
        "rule": ([patch("widget.growing.test/disk", {"spec": {"size": 2}})], "spec.size could not be undone"),
        "labels": ([patch("pod/bare", {"metadata": {"labels": {"app": "loose"}}})], "replicaset/loose would adopt"),
    }
    for name, (steps, _) in refused.items():
        project.scenario(name, *steps, ANY_CHECK, namespace="team")
    reader = with_claim("data-db-0")
    reader["volumes"][0]["persistentVolumeClaim"]["readOnly"] = True
    project.scenario(
        "harmless",
        apply(deployment("bare"), pod("reader", **reader), service("a", selector={"app": "bare"})),
        apply(stateful_set("ours", "local", persistentVolumeClaimRetentionPolicy={}), missingVolumes="stub"),
        expect(object="pvc/data-ours-0", matches={"spec": {"volumeName": "team.data-ours-0"}}),
        apply(pod("backup", **with_claim("data-ours-0"))),
        {"delete": "statefulset/ours"},
        patch("widget.growing.test/disk", {"spec": {"note": "a"}}),
        expect(pods="all", count=3),
        namespace="team",
    )
    before = cluster.inventory()
    results = {name: result for (name, _), result in project.run(*cluster.administrator).results.items()}
    told = {
        name: results[name]["verdict"] == "error" and text in results[name]["explanation"]
        for name, (_, text) in refused.items()
    }
    assert {name: results[name]["explanation"] for name in told if not told[name]} == {}
    assert results["harmless"]["verdict"] == "verified", results["harmless"]["explanation"]
    assert without_events(cluster.inventory()) == without_events(before)


def test_what_an_operator_has_adopted_outlives_the_test(cluster, project):
    gadgets = json.loads(json.dumps(widget_crd()).replace("idget", "adget").replace('"wd"', '"wa"'))
    gadgets["spec"]["scope"] = "Cluster"
    cluster.outer.apply(gadgets)
    cluster.outer.apply(thing("ConfigMap", "adopted", data={"a": "1"}), namespace="theirs")
    cluster_of(cluster.outer).hurry_controllers(only_for_new_kinds=True)
    steps = [apply(thing("Wadget", "ours", "example.test/v1")), expect(pods="all", allowEmpty=True), pause("made")]
    project.scenario("a", *steps, expect(pods="all", count=1), {"delete": "wadget/ours"}, namespace="team")
    before = cluster.inventory()
    run = project.start(*cluster.administrator)
    reach(project, run, "made")

    owner = cluster.api.get(Resource("example.test/v1", "Wadget", "wadgets", False), None, "ours")
    owned = {"ownerReferences": [reference_to(owner)]}
    cluster.api.patch(CONFIG_MAPS, thing("ConfigMap", "adopted", namespace="theirs"), {"metadata": owned})
    operand = pod("operand", namespace="theirs", terminationGracePeriodSeconds=0)
    # The operand's owner is tied to the test only after the watch has told of the operand.
    between = cluster.api.create(CONFIG_MAPS, thing("ConfigMap", "between", namespace="theirs"))
    operand["metadata"]["ownerReferences"] = [reference_to(between)]
    cluster.api.create(PODS, operand, fieldManager="operator")
    cluster.outer.expect_pods("pod/operand", namespace="theirs", holds=1)
    cluster.api.patch(CONFIG_MAPS, between, {"metadata": owned})
    project.write("made.done", "")
    assert run.wait(300) == 1
    text = (project.path / "output-0.txt").read_text()
    assert "wadget/ours is not deleted, since configmap/adopted in namespace theirs would go with it" in text
    assert cluster.inventory() == before


def test_leftovers_that_the_owner_has_taken_over_stay_and_the_rest_is_named(cluster, project):
    same = project.write("same.yaml", deployment("same"))
    project.write(
        "others.yaml", {"apiVersion": "v1", "kind": "List", "items": [deployment("edited"), deployment("left")]}
    )
    rewritten = [kubectl("scale", "deployment/left", "--replicas=2"), {"install": "../../others.yaml"}]
    spaces = [apply(thing("ConfigMap", "a"), namespace=name) for name in ("settled", "empty")]
    steps = [{"install": "../../same.yaml"}, {"install": "../../others.yaml"}, *rewritten, *spaces]
    project.scenario("killed", *steps, pause("made"), namespace="team")
    project.scenario("next", ANY_CHECK)
    before = cluster.inventory()
    run = project.start(*cluster.administrator, "--scenario=killed")
    reach(project, run, "made")
    run.send_signal(signal.SIGKILL)
    run.wait()

    cluster.outer.kubectl("apply", "--namespace=team", f"--filename={same}")
    cluster.outer.kubectl("set", "image", "--namespace=team", "deployment/edited", "main=example.test/theirs:2")
    cluster.outer.kubectl("expose", "--namespace=team", "deployment/edited", "--port=80")
    copied = eventually(lambda: cluster.api.get(ENDPOINTS, "team", "edited"))
    cluster.api.create(CONFIG_MAPS, thing("ConfigMap", "new", namespace="settled", data={"a": "1"}), fieldManager="git")
    outcome = project.run(*cluster.administrator, "--scenario=next")
    assert outcome.ret == 0
    new = {key[1:] for key in cluster.inventory() if key not in before}
    assert {name for kind, _, name in new if kind == "Deployment"} == {"same", "edited"}
    assert {name.split("-")[0] for kind, _, name in new if kind == "Pod"} == {"same", "edited"}
    assert {name for kind, _, name in new if kind == "Service"} == {"edited"}
    assert uid_of(cluster.api.get(ENDPOINTS, "team", "edited")) == uid_of(copied)
    assert {name for kind, _, name in new if kind == "Namespace"} == {"settled"}
    assert {name for kind, _, name in new if kind == "ConfigMap"} == {"new", "kube-root-ca.crt"}
    assert [labels_of(obj) for obj in cluster.api.items(DEPLOYMENTS, "team")] == [{}] * 3
    notes = "\n".join(next(iter(outcome.results.values()))["notes"])
    (removed,) = [line for line in notes.splitlines() if "removed what a run that began at" in line]
    for name in ("deployment/left in namespace team", "namespace/empty", "configmap/a in namespace settled"):
        assert name in removed
    assert "namespace/settled stays, since configmap/new in namespace settled would go with it" in notes
    assert "deployment/edited in namespace team stays, since kubectl-set has written to it" in notes


@pytest.mark.parametrize("server_side", ["true", "false"])
def test_a_leftover_release_that_the_owner_has_upgraded_stays_whole(cluster, project, server_side):
    project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "a", "version": "1.0.0"})
    project.write("chart/crds/a.yaml", growing_crd())
    project.write("chart/templates/claim.yaml", claim("data"))
    project.write(
        "chart/templates/hook.yaml", thing("Secret", "hook", metadata={"annotations": {"helm.sh/hook": "pre-install"}})
    )
    project.write("chart/templates/settings.yaml", thing("ConfigMap", "settings", data={"a": "{{ .Values.a }}"}))
    installing = {"install": {"path": "../../chart", "release": "op", "values": {"a": "ours"}}}
    project.scenario("killed", installing, apply(thing("ConfigMap", "unrelated")), pause("made"), namespace="team")
    project.scenario("next", ANY_CHECK)
    run = project.start(*cluster.administrator, "--scenario=killed")
    reach(project, run, "made")
    run.send_signal(signal.SIGKILL)
    run.wait()

    helm(cluster, "upgrade", "op", project.path / "chart", "--set=a=theirs", f"--server-side={server_side}")
    before = without_events(cluster.inventory())
    assert project.run(*cluster.administrator, "--scenario=next").ret == 0
    lost = {key[3] for key in before.keys() - cluster.inventory().keys()}
    assert {name for name in lost if not name.startswith("opregress-run-")} == {"unrelated"}


def test_none_of_the_tests_own_writes_is_taken_for_someone_elses(cluster, project):
    file = project.write("ours.yaml", deployment("ours"))
    commands = [
        ["apply", f"--filename={file}"],
        ["create", "configmap", "typed", "--from-literal=a=1"],
        ["scale", "deployment/ours", "--replicas=2"],
        ["apply", "--server-side", "--force-conflicts", f"--filename={file}"],
        ["expose", "deployment/ours", "--port=80"],
        ["label", "deployment/ours", "configmap/typed", "a=1"],
        ["rollout", "restart", "deployment/ours"],
        ["replace", f"--filename={file}"],
        ["delete", "service/ours", "configmap/typed"],
    ]
    # The pause puts the later writes beyond the leeway that the creations have.
    steps = [
        *(kubectl(*words) for words in commands[:2]),
        {"run": ["sleep", "4"]},
        *(kubectl(*words) for words in commands[2:]),
    ]
    project.scenario("a", *steps, ANY_CHECK, namespace="team")
    before = without_events(cluster.inventory())
    (result,) = project.run(*cluster.administrator).results.values()
    assert (result["explanation"], [note for note in result["notes"] if note.startswith("warning")]) == ("", [])
    assert without_events(cluster.inventory()) == before


def test_a_field_that_was_patched_is_its_managers_again(cluster, project):
    def apply_on_the_server(value):
        file = project.write("managed.yaml", thing("ConfigMap", "managed", data={"a": value, "b": "1"}))
        cluster.outer.kubectl("apply", "--server-side", "--namespace=team", f"--filename={file}")

    def managers():
        return cluster.api.get(CONFIG_MAPS, "team", "managed")["metadata"]["managedFields"]

    apply_on_the_server("1")
    before = managers()
    project.scenario("a", patch("configmap/managed", {"data": {"a": "2", "b": None}}), ANY_CHECK, namespace="team")
    assert project.run(*cluster.administrator).ret == 0
    assert managers() == before
    apply_on_the_server("3")


def test_a_look_lists_only_the_namespaces_that_hold_something_of_the_tests(cluster, project):
    project.write(
        "conftest.py",
        """
        from pytest_opregress.backends.existing import cluster
        from pytest_opregress.kube.api import Api

        cluster.WATCH_SECONDS = 60  # A busy machine can take longer than the usual second to start the watch.

        def send_once(api, method, path, *arguments, send=Api.send_once, **options):
            if path == "/api/v1/pods":
                with open("lists.txt", "a") as file:
                    print(options.get("query"), file=file)
            return send(api, method, path, *arguments, **options)

        Api.send_once = send_once
        """,
    )
    project.scenario("a", apply(deployment("ours")), expect(pods="all", holds="4s"), namespace="team")
    assert project.run(*cluster.administrator).ret == 0
    assert len([line for line in (project.path / "lists.txt").read_text().splitlines() if "'500'" in line]) == 1


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("", b""),
        ("application/json", b'{"propagationPolicy": "Background"}'),
        ("application/vnd.kubernetes.protobuf", b'k8s\0\n\x13\n\x02v1\x12\rDeleteOptions\x12\x0c"\nBackground'),
    ],
    ids=["no body", "JSON", "protobuf"],
)
def test_the_server_heeds_the_precondition_of_each_form_of_deletion(operator_cluster, content_type, body):
    operator_cluster.apply(thing("ConfigMap", "a"))
    api = api_of(operator_cluster)
    headers = {"content-type": content_type, **api._headers}

    def delete(uid):
        request = bodies.with_uid_precondition(
            HttpRequest("DELETE", CONFIG_MAPS.path("default", "a"), headers, body), uid
        )
        return api._pool.urlopen("DELETE", request.url, headers=headers, body=request.body or None).status

    assert [delete("another"), delete(uid_of(api.get(CONFIG_MAPS, "default", "a")))] == [409, 200]


@pytest.mark.operator_cluster(profile="openshift-4", addons=["storage", "cert-manager"])
def test_what_the_clusters_controllers_add_does_not_keep_a_namespace(cluster, project):
    issuer = thing("Issuer", "a", "cert-manager.io/v1", spec={"selfSigned": {}})

    def certificate(secret):
        spec = {"secretName": secret, "dnsNames": ["a.test"], "issuerRef": {"name": "a"}}
        return thing("Certificate", "a", "cert-manager.io/v1", spec=spec)

    served = {"annotations": {"service.beta.openshift.io/serving-cert-secret-name": "served"}}
    objects = [
        issuer,
        certificate("issued"),
        stateful_set("db", "opregress"),
        service("a") | {"metadata": {"name": "a", **served}},
    ]
    checks = [expect(pods="all"), expect(object="secret/issued"), expect(object="secret/served")]
    project.scenario("fresh", apply(*objects), *checks, namespace="fresh")
    project.scenario("borrowed", apply(*objects), *checks, namespace="team")
    project.scenario("overwrites", apply(issuer, certificate("theirs")), ANY_CHECK, namespace="team")
    before = cluster.inventory()
    results = {name: result for (name, _), result in project.run(*cluster.administrator).results.items()}
    assert [results[name]["explanation"] or results[name]["verdict"] for name in ("fresh", "borrowed")] == [
        "verified"
    ] * 2
    assert [note for result in results.values() for note in result["notes"] if note.startswith("warning")] == []
    assert "would overwrite secret/theirs in namespace team" in results["overwrites"]["explanation"]
    eventually(lambda: not cluster.api.items(VOLUMES))
    assert without_events(cluster.inventory()) == without_events(before)
