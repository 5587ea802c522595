"""Why a kubelet will not start a pod or one of its containers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_opregress.checks.events import events_of
from pytest_opregress.checks.nodes import visible_nodes
from pytest_opregress.checks.view import View
from pytest_opregress.kube.image_names import image_name_fault, name_as_pulled
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    container_statuses,
    containers_of,
    dig,
    labels_of,
    maps,
    namespace_of,
)
from pytest_opregress.kube.placement import would_take
from pytest_opregress.kube.pod_rules import kubelet_minor, required_references, root_fault, sysctl_fault
from pytest_opregress.kube.resources import CLAIMS, VOLUMES
from pytest_opregress.kube.volumes import SELECTED_NODE, STORAGE_CLASSES, claim_name
from pytest_opregress.results.findings import Cause, Finding, FindingState

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "RegistryUnavailable", "ImageInspectError")
# The kubelet has one reason for every failed pull, so only the runtime's words tell that an image lacks a platform.
WRONG_PLATFORM = re.compile(
    r"no match for platform"  # containerd
    r"|no image found in (image index|manifest list) for architecture"  # CRI-O
    r"|no matching manifest for .+ in the manifest list entries"  # Docker
    r"|image operating system .+ cannot be used on this platform"  # Docker, for an image that has only one platform
)
_BLAMED_IMAGE = re.compile(r'image (?:name )?"([^"\\]+)"')
_ON_THE_WAY = ("ContainerCreating", "PodInitializing")
MISSING_REFERENCE_HINT = "ship it with the manifests, or mark the reference optional"
_ROOM_HINT = "lower its requests, or drop nodeName so that the scheduler finds it a node"
# Each key is a phrase in the kubelet's reason or message. The first that matches is used.
_HINTS = {
    "InvalidImageName": "write REGISTRY/PATH:TAG with a lower-case path; `images.NAME.use` replaces a placeholder",
    "breaks non-root policy": "give the container a runAsUser other than 0, or runAsNonRoot: false if it needs root",
    "will run as root": "set a runAsUser other than 0, or give the image a numeric USER",
    "non-numeric user": "set runAsUser to that user's number, or give the image a numeric USER",
    "root identity": "set windowsOptions.runAsUserName to another user, such as ContainerUser",
    "missing value for": "give each variable of subPathExpr a value in the container's env",
    "SubPath `": "make subPathExpr expand to a path within its volume",
    "not allowed with host": "drop the sysctl, or stop sharing the host's network or IPC",
    "SysctlForbidden": "drop the sysctl: a kubelet allows only its version's safe ones, unless it is set up otherwise",
    "PodOSNotSupported": "add a kubernetes.io/os node selector: the scheduler does not read spec.os",
    "PodOSSelector": "make the pod's own kubernetes.io/os label match its node; to choose a node, use nodeSelector",
    "PodLevelResources": "move spec.resources to the containers",
    "didn't have enough resource": _ROOM_HINT,
    "to reclaim resources": _ROOM_HINT,
    "Preempting": "a critical pod that names this node took its room: lower the requests of either",
    "Predicate NodePorts": "another pod on this node has the host port: change the port, or drop nodeName",
    "Predicate NodeAffinity": "make its node selector and affinity fit the node that it names, or drop nodeName",
    "Predicate TaintToleration": "tolerate the node's NoExecute taint, or drop nodeName",
    "The node had condition": "keep it off nodes under pressure, or give it a critical priority class",
    "failed to construct FQDN": "shorten the pod's name or subdomain, or drop setHostnameAsFQDN",
    "failed to fetch PVC": "ship the claim with the manifests",
    "PVC is not bound": "check the claim's class; with WaitForFirstConsumer, use a node selector in place of nodeName",
    "NodeAffinity check failed": "its volume is on another node: drop nodeName",
}
# A kubelet retries these, but to no avail.
_LASTING_SETUP_FAULTS = ("failed to construct FQDN", "NodeAffinity check failed")


def start_failure(view: View, pod: Object) -> Finding | None:
    """The caller fills in the subject."""
    return _refused(pod) or _blocked(view, pod)


def pull_failure(view: View, pod: Object) -> tuple[str, str] | None:
    """The image that could not be pulled, and why."""
    for status in container_statuses(pod):
        waiting = _waiting_state(pod, status)
        if waiting.get("reason") in PULL_FAILURES:
            why = waiting.get("message", "")
            if waiting["reason"] == "ImagePullBackOff" and "ErrImagePull" not in why:  # older kubelets omit the cause
                notes = [event.get("message", "") for event in events_of(view, pod)]
                why = next((note for note in notes if note.startswith("Failed to pull image")), why)
            return status["image"], f"{waiting['reason']}: {why}"
    return None


def _waiting_state(pod: Object, status: Object) -> Object:
    """The waiting state; empty if it blames a replaced image, as a kubelet repeats its complaint until it retries."""
    waiting: Object = dig(status, "state", "waiting") or {}
    blamed = _BLAMED_IMAGE.search(waiting.get("message", ""))
    if not blamed or waiting.get("reason") not in (*PULL_FAILURES, "InvalidImageName"):
        return waiting
    images = [name_as_pulled(item["image"]) for item in containers_of(pod) if item["name"] == status["name"]]
    return waiting if name_as_pulled(blamed[1]) in images else {}


def _refused(pod: Object) -> Finding | None:
    status = pod.get("status") or {}
    if status.get("phase") != "Failed":
        return None
    return _cannot_start(f"Failed, {status.get('reason')}: {status.get('message')}")


def _cannot_start(message: str, state: FindingState = FindingState.STEADY) -> Finding:
    hint = next((hint for words, hint in _HINTS.items() if words in message), "")
    # The kubelet's message names the pod, but all replicas must get the same signature.
    signature = frozenset([re.sub(r' \(pod: "[^"]*", container: [^)]*\)', "", message)])
    return Finding(Cause.CANNOT_START, "", message, hint=hint, state=state, signature=signature)


def foreseen_refusals(pod: Object, nodes: Sequence[Object]) -> Iterator[Finding]:
    """Why a kubelet would refuse a pod that does not exist yet; nothing if one of these nodes would start it."""
    kubelets = {(dig(node, "status", "nodeInfo", "operatingSystem") or "linux", kubelet_minor(node)) for node in nodes}
    by_kubelet = [list(_faults_of_spec(pod, os, minor)) for os, minor in sorted(kubelets)]
    if by_kubelet and all(by_kubelet):
        yield from map(_cannot_start, by_kubelet[0])


def _faults_of_spec(pod: Object, os: str, minor: int) -> Iterator[str]:
    if fault := sysctl_fault(pod, os, minor):
        yield f"SysctlForbidden: {fault}"
    for container in containers_of(pod):
        if fault := image_name_fault(container["image"]):
            yield f"container {container['name']}: InvalidImageName: {fault}"
        elif fault := root_fault(pod, container, None, os):
            yield f"container {container['name']}: CreateContainerConfigError: {fault.partition(' (pod: ')[0]}"


def _blocked(view: View, pod: Object) -> Finding | None:
    waiting = {status["name"]: _waiting_state(pod, status) for status in container_statuses(pod)}
    waiting = {name: state for name, state in waiting.items() if state}
    if not waiting:
        return None
    if failure := pull_failure(view, pod):
        hint = _platform_hint(view, pod) if WRONG_PLATFORM.search(failure[1]) else ""
        return Finding(Cause.CANNOT_START, "", "image {}: {}".format(*failure), hint=hint)
    faults = {
        fault: reference
        for reference in required_references(pod)
        if (fault := reference.fault(lambda resource, name: view.get(resource, namespace_of(pod), name)))
    }
    if mounts := [fault for fault, reference in faults.items() if reference.container is None]:
        if any(event.get("reason") == "FailedMount" for event in events_of(view, pod)):
            message = "ContainerCreating, FailedMount: " + "; ".join(mounts)
            return Finding(Cause.CANNOT_START, "", message, hint=MISSING_REFERENCE_HINT)
        return None
    for container in containers_of(pod):
        state = waiting.get(container["name"], {})
        if "reason" in state and state["reason"] not in _ON_THE_WAY:
            text = state.get("message", "")
            is_about_reference = "not found" in text or "couldn't find key" in text
            finding = _cannot_start(
                f"container {container['name']} (image {container.get('image')}): {state['reason']}: {text}",
                # The kubelet tries again, and what was missing may have come since.
                FindingState.PENDING if is_about_reference and not faults else FindingState.STEADY,
            )
            lacks_reference = is_about_reference and faults
            return replace(finding, hint=finding.hint or (MISSING_REFERENCE_HINT if lacks_reference else ""))
    return _setup_failure(view, pod)


def _platform_hint(view: View, pod: Object) -> str:
    def platform_of(node: Object | None) -> str:
        return "/".join(labels_of(node or {}).get(f"kubernetes.io/{key}", "") for key in ("os", "arch"))

    own = platform_of(view.node(pod["spec"]["nodeName"]))
    spec = {key: pod["spec"].get(key) for key in ("nodeSelector", "tolerations")}
    remedy = "build the image for its node's platform"
    if any(platform_of(node) != own and would_take(spec, node) for node in visible_nodes(view)):
        return f"{remedy}, or keep the pod off this node with a kubernetes.io/os or kubernetes.io/arch selector"
    return remedy


def _setup_failure(view: View, pod: Object) -> Finding | None:
    reasons = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
    events = [event for event in events_of(view, pod) if event.get("reason") in reasons]
    if not events:
        return None
    latest = max(events, key=lambda event: event.get("lastTimestamp") or "")
    is_lasting = any(words in latest["message"] for words in _LASTING_SETUP_FAULTS)
    if claim := re.search(r"error processing PVC [^/]+/([^:]+):", latest["message"]):
        is_lasting = not _may_yet_bind(view, pod, claim[1])
    state = FindingState.STEADY if is_lasting else FindingState.PENDING
    return _cannot_start(f"{latest['reason']}: {latest['message']}", state)


def _may_yet_bind(view: View, pod: Object, name: str) -> bool:
    """Whether Kubernetes might bind this claim of a pod that the scheduler never saw."""
    if (claim := view.get(CLAIMS, namespace_of(pod), name)) is None:
        return any(name == claim_name(pod, v) for v in maps(pod, "spec", "volumes") if "ephemeral" in v)
    if dig(claim, "spec", "volumeName") or SELECTED_NODE in annotations_of(claim):
        return True
    class_name = dig(claim, "spec", "storageClassName")
    if class_name and dig(view.get(STORAGE_CLASSES, None, class_name), "volumeBindingMode") == "WaitForFirstConsumer":
        return any(dig(volume, "spec", "claimRef", "name") == name for volume in view.items(VOLUMES))
    return view.can_bind_volumes()
