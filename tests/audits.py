"""Operators for the audit, and its findings."""

import sys

import yaml
from builders import as_administrator, deployment, thing
from project import FIXTURES

MASTER = {"key": "node-role.kubernetes.io/master", "operator": "Exists"}
CONTROL_PLANE = {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}
PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
CAREFUL = {
    "resources": {"limits": {"cpu": "10m", "memory": "10Mi"}},
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "runAsNonRoot": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}


def healthy(**changes):
    """A pod spec that passes every shape, but for the changes."""
    tolerations = [{"key": "dedicated", "operator": "Exists"}]
    return {"nodeSelector": PLATFORM, "tolerations": tolerations, "container": CAREFUL} | changes


def findings(outcome):
    return {
        (name, f["workload"], f["cause"]) for (name, _), result in outcome.results.items() for f in result["findings"]
    }


def write_operator(project, *objects, name="operator.yaml"):
    project.write(name, yaml.safe_dump_all(objects, sort_keys=False))
    return f"--audit-operator={name}"


def queue_crd():
    text_map = {"type": "object", "additionalProperties": {"type": "string"}}
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    fields = {"replicas": {"type": "integer"}, "nodeSelector": text_map, "podLabels": text_map, "override": anything}
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}, "status": anything}}
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {"group": "example.test", "scope": "Namespaced", "names": {"kind": "Queue", "plural": "queues"}}
    spec["versions"] = [version | {"schema": {"openAPIV3Schema": schema}}]
    return thing("CustomResourceDefinition", "queues.example.test", "apiextensions.k8s.io/v1", spec=spec)


def queue(name="mail", **spec):
    return thing("Queue", name, "example.test/v1", spec={"replicas": 1, **spec})


def queue_manifests(namespace="default"):
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
    role = thing("ClusterRole", "queues", "rbac.authorization.k8s.io/v1", rules=[rule])
    binding = as_administrator()
    binding["roleRef"]["name"], binding["subjects"][0]["namespace"] = "queues", namespace
    return [queue_crd(), role, binding, deployment("op", namespace=namespace, image="example.test/queues:1")]


def queue_images(*faults):
    return {"example.test/queues": {"run": [sys.executable, str(FIXTURES / "queue_operator.py"), *faults]}}


def write_queue_project(project, *faults):
    """A kubebuilder project's layout. The audit's own wait for a timer would make the tests slow."""
    write_operator(project, *queue_manifests("queues"), name="config/default/all.yaml")
    project.write("config/samples/queue.yaml", queue())
    project.write("images.yaml", queue_images(*faults))
    project.write("conftest.py", "from pytest_opregress.audit import composition\ncomposition.SECONDS_FOR_A_TIMER = 12")
    return "--audit-operator=config/default", "--audit-images=images.yaml"
