"""Makes upstream's PodNodeSelector behave as OpenShift's default node selector does."""

import base64
import json
from contextlib import suppress

from pytest_opregress.checks.workloads import target_node
from pytest_opregress.kube.api import Api, ApiError
from pytest_opregress.kube.objects import (
    OPENSHIFT_SELECTOR,
    UPSTREAM_SELECTOR,
    Object,
    annotations_of,
    condition,
    controller_of,
    dig,
    is_true,
    labels_of,
    maps,
    namespace_of,
    uid_of,
)
from pytest_opregress.kube.resources import NAMESPACES, NODES, PODS, Resource
from pytest_opregress.scenario.labels import parse_pairs

COPIED = "opregress.test/copied-node-selector"  # tells our copy from an upstream annotation of the user's
NAME = "opregress-openshift-node-selector"
WEBHOOK_PATH = "/namespaces"
_ADMISSION = "admissionregistration.k8s.io"
WEBHOOKS = Resource(f"{_ADMISSION}/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False)
POLICIES = Resource(f"{_ADMISSION}/v1beta1", "MutatingAdmissionPolicy", "mutatingadmissionpolicies", False)
BINDINGS = Resource(f"{_ADMISSION}/v1beta1", "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings", False)
POLICY_SINCE = 34
POLICY_FLAGS = {
    "feature-gates": "MutatingAdmissionPolicy=true",
    "runtime-config": f"{_ADMISSION}/v1beta1=true",
}
_RULE = {
    "apiGroups": [""],
    "apiVersions": ["v1"],
    "resources": ["namespaces"],
    "operations": ["CREATE", "UPDATE"],
}


def annotation_changes(namespace: Object) -> dict[str, str | None]:
    """What must change for upstream to act as OpenShift would. None removes an annotation."""
    annotations = annotations_of(namespace)
    source = annotations.get(OPENSHIFT_SELECTOR)
    is_users_own = UPSTREAM_SELECTOR in annotations and annotations[UPSTREAM_SELECTOR] != annotations.get(COPIED)
    wanted = {COPIED: None} if is_users_own else {UPSTREAM_SELECTOR: source, COPIED: source}
    return {key: value for key, value in wanted.items() if annotations.get(key) != value}


def review(request: Object) -> Object:
    """The answer to an AdmissionReview of a namespace."""
    namespace = request["request"]["object"]
    response = {"uid": request["request"]["uid"], "allowed": True}
    if changes := annotation_changes(namespace):
        merged = {key: value for key, value in (annotations_of(namespace) | changes).items() if value is not None}
        patch = json.dumps([{"op": "add", "path": "/metadata/annotations", "value": merged}])
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(patch.encode()).decode()}
    return {"apiVersion": request["apiVersion"], "kind": "AdmissionReview", "response": response}


def install_webhook(api: Api, url: str, authority: bytes) -> None:
    webhook = {
        "name": "node-selector.opregress.test",
        "clientConfig": {"url": url + WEBHOOK_PATH, "caBundle": base64.b64encode(authority).decode()},
        "rules": [_RULE],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
    }
    api.create(WEBHOOKS, {"metadata": {"name": NAME}, "webhooks": [webhook]})


def install_policy(api: Api) -> None:
    """`annotation_changes` in CEL, for an API server that cannot call back to this process."""

    def pointer(key: str) -> str:
        return "/metadata/annotations/" + key.replace("/", "~1")

    held = "object.metadata.annotations"
    keys = (UPSTREAM_SELECTOR, COPIED)
    copy = ",".join(
        f"JSONPatch{{op: 'add', path: '{pointer(k)}', value: {held}['{OPENSHIFT_SELECTOR}']}}" for k in keys
    )
    clear = ",".join(f"JSONPatch{{op: 'remove', path: '{pointer(key)}'}}" for key in keys)
    is_ours = f"'{COPIED}' in {held} && {held}['{COPIED}'] == {held}['{UPSTREAM_SELECTOR}']"
    applies = f"has({held}) && ('{UPSTREAM_SELECTOR}' in {held} ? {is_ours} : '{OPENSHIFT_SELECTOR}' in {held})"
    mutation = f"'{OPENSHIFT_SELECTOR}' in {held} ? [{copy}] : [{clear}]"
    policy = {
        "matchConstraints": {"resourceRules": [_RULE]},
        "matchConditions": [{"name": "needs-a-copy", "expression": applies}],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": mutation}}],
        "reinvocationPolicy": "Never",
    }
    api.create(POLICIES, {"metadata": {"name": NAME}, "spec": policy})
    api.create(BINDINGS, {"metadata": {"name": NAME}, "spec": {"policyName": NAME}})


def is_bridged(api: Api) -> bool:
    probe = {"metadata": {"generateName": "probe-", "annotations": {OPENSHIFT_SELECTOR: ""}}}
    try:
        return UPSTREAM_SELECTOR in annotations_of(api.create(NAMESPACES, probe, dryRun="All"))
    except ApiError:
        return False


def copy_annotation(api: Api, namespace: Object) -> None:
    """The fallback, after the fact, where the server can run neither the webhook nor the policy."""
    if changes := annotation_changes(namespace):
        metadata = {"annotations": changes, "resourceVersion": dig(namespace, "metadata", "resourceVersion")}
        try:
            api.patch(NAMESPACES, namespace, {"metadata": metadata})
        except ApiError as error:
            if error.status != 409:  # a newer version is on its way to us
                raise


def excuse_stranded_pod(api: Api, default_selector: dict[str, str], pod: Object, is_gone: bool) -> None:
    """OpenShift makes no DaemonSet pod for a node outside the namespace's selector. Upstream makes one that
    stays Pending, and would wait for it in every rollout. Called Ready, it holds nothing up.
    """
    is_turned_down = condition(pod, "PodScheduled").get("reason") == "Unschedulable"
    if is_gone or not is_turned_down or controller_of(pod).get("kind") != "DaemonSet" or is_true(pod, "Ready"):
        return
    written = annotations_of(api.get(NAMESPACES, None, namespace_of(pod)) or {}).get(UPSTREAM_SELECTOR)
    with suppress(ValueError):
        selector = default_selector if written is None else parse_pairs(written)
        node = api.get(NODES, None, target_node(pod) or "-")
        if node and not selector.items() <= labels_of(node).items():
            ready = {"type": "Ready", "status": "True", "reason": "NotMadeOnOpenShift"}
            conditions = [*maps(pod, "status", "conditions"), ready]
            api.patch(PODS, pod, {"metadata": {"uid": uid_of(pod)}, "status": {"conditions": conditions}}, "status")


def exempt_system_namespaces(api: Api) -> None:
    for namespace in api.items(NAMESPACES):
        if namespace["metadata"]["name"].startswith(("kube-", "local-path-")):
            exempt = dict.fromkeys((OPENSHIFT_SELECTOR, UPSTREAM_SELECTOR, COPIED), "")
            api.patch(NAMESPACES, namespace, {"metadata": {"annotations": exempt}})
