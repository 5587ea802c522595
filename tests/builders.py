"""Small Kubernetes objects, and the failure of a step."""

import sys
from pathlib import Path

import pytest

from pytest_opregress import ExpectationFailed

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
TOLERATE_ALL = [{"operator": "Exists"}]
SCRIPTED = {
    "example.test/scripted": {"run": [sys.executable, str(Path(__file__).parent / "fixtures/scripted_operator.py")]}
}


def thing(kind, name, api_version="v1", *, namespace=None, metadata=None, **body):
    place = {"namespace": namespace} if namespace else {}
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **place, **(metadata or {})}, **body}


def pod_spec(image="example.test/app:1", container=None, **spec):
    return {"containers": [{"name": "main", "image": image, **(container or {})}], **spec}


def pod(name, labels=None, namespace=None, **spec):
    return thing("Pod", name, namespace=namespace, metadata={"labels": labels or {"app": name}}, spec=pod_spec(**spec))


def workload(kind, name, namespace=None, extra=None, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(**spec)}
    body = {"selector": {"matchLabels": labels}, "template": template, **(extra or {})}
    return thing(kind, name, "apps/v1", namespace=namespace, spec=body)


def deployment(name, replicas=1, **spec):
    return workload("Deployment", name, extra={"replicas": replicas}, **spec)


def daemon_set(name, **spec):
    return workload("DaemonSet", name, **spec)


def job(name, **spec):
    return thing("Job", name, "batch/v1", spec={"template": {"spec": pod_spec(restartPolicy="Never", **spec)}})


def cron_job(name, schedule="0 3 * * *", **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(restartPolicy="Never", **spec)}
    body = {"schedule": schedule, "jobTemplate": {"spec": {"template": template}}}
    return thing("CronJob", name, "batch/v1", namespace="default", spec=body)


def as_administrator(account="default"):
    rbac = "rbac.authorization.k8s.io"
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"}
    subject = {"kind": "ServiceAccount", "name": account, "namespace": "default"}
    return thing("ClusterRoleBinding", f"{account}-admin", f"{rbac}/v1", roleRef=role, subjects=[subject])


def budget(name, **spec):
    return thing("PodDisruptionBudget", name, "policy/v1", spec={"selector": {"matchLabels": {"app": name}}, **spec})


def apart_from_itself(name):
    term = {"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": "kubernetes.io/hostname"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def widget_crd():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "example.test",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets", "shortNames": ["wd"]},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return thing("CustomResourceDefinition", "widgets.example.test", "apiextensions.k8s.io/v1", spec=spec)


def widget(name, **keys):
    return thing("Widget", name, "example.test/v1", **keys)


def python(code):
    return [sys.executable, "-c", code]


def scripted(script, name="op"):
    """An operator with every right. `SCRIPTED` is its `images` block."""
    container = {"env": [{"name": "SCRIPT", "value": script}]}
    return [as_administrator(), deployment(name, image="example.test/scripted:1", container=container)]


def apply(*objects, **options):
    return {"apply": {"objects": list(objects), **options}}


def expect(**keys):
    return {"expect": keys}


def failure(step, *arguments, **options):
    with pytest.raises(ExpectationFailed) as caught:
        step(*arguments, **options)
    return caught.value


def network_policy(name, app=None, namespace=None, **spec):
    """It isolates each direction that `spec` has."""
    types = [key.title() for key in spec]
    selector = {"matchLabels": {"app": app}} if app else {}
    body = {"podSelector": selector, "policyTypes": types, **spec}
    return thing("NetworkPolicy", name, "networking.k8s.io/v1", namespace=namespace, spec=body)
