"""Makes upstream's PodNodeSelector behave as OpenShift's default node selector does.

The two read different annotations of a namespace, so OpenShift's is copied to upstream's as it is written.
"""

from contextlib import suppress

from pytest_opregress.cluster.admission_hooks import Consent, Hook, writes_of
from pytest_opregress.cluster.platform import PlatformHost
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.errors import ApiError, Conflict
from pytest_opregress.kube.objects import UPSTREAM_SELECTOR, Object, annotations_of, dig, with_annotations
from pytest_opregress.kube.resources import NAMESPACES, Resource
from pytest_opregress.programs.versions import Version

OPENSHIFT_SELECTOR = "openshift.io/node-selector"
COPIED = "opregress.test/copied-node-selector"  # tells our copy from an upstream annotation of the user's
NAME = "opregress-openshift-node-selector"
_ADMISSION = "admissionregistration.k8s.io"
POLICY_SINCE, STABLE_POLICY_SINCE = 34, 36
_RULE = writes_of("", "namespaces")


def policy_flags(version: Version) -> dict[str, str]:
    """The flags that an API server needs in order to copy the annotation with a MutatingAdmissionPolicy."""
    if not POLICY_SINCE <= version.minor < STABLE_POLICY_SINCE:
        return {}
    return {"feature-gates": "MutatingAdmissionPolicy=true", "runtime-config": f"{_ADMISSION}/v1beta1=true"}


def install(host: PlatformHost) -> None:
    """Copy the annotation by the best means that this control plane has."""
    client = host.client
    if host.can_call_hooks:
        host.add_hook(Hook("node-selector", _RULE, _decide))
    elif client.version.minor >= POLICY_SINCE:
        _install_policy(client.api, client.version)
    else:
        host.add_controller(NAMESPACES, lambda namespace, _: _copy_annotation(client.api, namespace))
        return
    client.round_trips.require(lambda: _is_copied_on_write(client.api), "the OpenShift profile")


def exempt_system_namespaces(client: KubeClient) -> None:
    for namespace in client.api.items(NAMESPACES):
        if namespace["metadata"]["name"].startswith(("kube-", "local-path-")):
            exempt = dict.fromkeys((OPENSHIFT_SELECTOR, UPSTREAM_SELECTOR, COPIED), "")
            client.api.patch(NAMESPACES, namespace, {"metadata": {"annotations": exempt}})
    client.round_trips.await_admission()


def annotation_changes(namespace: Object) -> dict[str, str | None]:
    """What must change for upstream to act as OpenShift would. None removes an annotation."""
    annotations = annotations_of(namespace)
    source = annotations.get(OPENSHIFT_SELECTOR)
    is_users_own = UPSTREAM_SELECTOR in annotations and annotations[UPSTREAM_SELECTOR] != annotations.get(COPIED)
    wanted = {COPIED: None} if is_users_own else {UPSTREAM_SELECTOR: source, COPIED: source}
    return {key: value for key, value in wanted.items() if annotations.get(key) != value}


def _decide(request: Object) -> Consent:
    changes = annotation_changes(namespace := request["object"])
    return Consent(with_annotations(namespace, changes) if changes else None)


def _install_policy(api: Api, version: Version) -> None:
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
    served = f"{_ADMISSION}/{'v1' if version.minor >= STABLE_POLICY_SINCE else 'v1beta1'}"
    policies = Resource(served, "MutatingAdmissionPolicy", "mutatingadmissionpolicies", False)
    bindings = Resource(served, "MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings", False)
    api.create(policies, {"metadata": {"name": NAME}, "spec": policy})
    api.create(bindings, {"metadata": {"name": NAME}, "spec": {"policyName": NAME}})


def _is_copied_on_write(api: Api) -> bool:
    probe = {"metadata": {"generateName": "probe-", "annotations": {OPENSHIFT_SELECTOR: ""}}}
    try:
        return UPSTREAM_SELECTOR in annotations_of(api.create(NAMESPACES, probe, dryRun="All"))
    except ApiError:
        return False


def _copy_annotation(api: Api, namespace: Object) -> None:
    """Copy the annotation after the namespace is written, for a server that can run neither webhook nor policy."""
    if changes := annotation_changes(namespace):
        metadata = {"annotations": changes, "resourceVersion": dig(namespace, "metadata", "resourceVersion")}
        with suppress(Conflict):  # The watch will bring the newer version.
            api.patch(NAMESPACES, namespace, {"metadata": metadata})
