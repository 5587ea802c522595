"""The `storage` and `network-storage` add-ons: a default StorageClass, and a provisioner of volumes.

Kubernetes' own controller binds and releases each volume.
"""

from pathlib import PurePosixPath

from pytest_opregress.cluster.addons import AddonHost, Reconciliation
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.labels import HOSTNAME_LABEL
from pytest_opregress.kube.objects import (
    SYSTEM_NAMESPACE,
    Object,
    annotations_of,
    container_statuses,
    dig,
    is_terminating,
    labels_of,
    maps,
    name_of,
    namespace_of,
    title_of,
    uid_of,
)
from pytest_opregress.kube.resources import CLAIMS, NODES, PODS, VOLUMES, Resource
from pytest_opregress.kube.volumes import (
    DEFAULT_MARKS,
    NOT_PROVISIONED,
    PROVISIONED_BY,
    SELECTED_NODE,
    STORAGE_CLASSES,
    claim_names,
    class_of,
    is_default_class,
)
from pytest_opregress.results.result import NoteKind

CLASS_NAME = "opregress"  # kind already has a class `standard`, and a class's provisioner cannot be changed.
PROVISIONER = "opregress.test/storage"
_CLASS = {"provisioner": PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer"}
_PROVISIONER_ANNOTATION = "volume.beta.kubernetes.io/storage-provisioner"  # Every version sets this spelling.
_IGNORED_IN_CLASS = ("parameters", "mountOptions", "allowVolumeExpansion")
# The pod that makes a folder runs the node's mkdir, since `pause` is the only image that every node has.
_SYSTEM_FOLDERS = ("/usr", "/lib", "/lib64")


class Storage:
    """Imitates a provisioner of folders on the scheduler's node. The test's `Addons` holds it. See `Addon`."""

    stand_in = "a provisioner, whose volumes are folders on one node, with no size limit"
    watched: tuple[Resource, ...] = (CLAIMS, VOLUMES, STORAGE_CLASSES)

    def __init__(self, host: AddonHost) -> None:
        self._client, self._api = host.client, host.client.api

    def install(self) -> None:
        metadata = {"name": CLASS_NAME, "annotations": {DEFAULT_MARKS[0]: "true"}}
        self._api.create(STORAGE_CLASSES, {"metadata": metadata, **_CLASS})
        self._client.round_trips.require(self._is_given_to_claims, "admission to see the default StorageClass")
        self._client.round_trips.await_controllers()

    def reconcile(self, reconciliation: Reconciliation) -> None:
        api = self._api
        volumes = api.items(VOLUMES)
        self._serve_claims(reconciliation, api.items(STORAGE_CLASSES), set(map(name_of, volumes)))
        for volume in filter(_is_due_for_deletion, volumes):
            with reconciliation.writing(volume):
                unchanged = {"resourceVersion": volume["metadata"]["resourceVersion"]}
                api.delete(VOLUMES, volume, preconditions=unchanged)
                reconciliation.is_settled = False

    def _serve_claims(self, reconciliation: Reconciliation, all_classes: list[Object], made: set[str]) -> None:
        """`made` has the names of the volumes that are there."""
        classes = {name_of(item): item for item in all_classes if item["provisioner"] == PROVISIONER}
        _note_classes(reconciliation, all_classes)
        for claim in self._api.items(CLAIMS):
            storage_class = classes.get(class_of(claim) or "")
            if storage_class and dig(claim, "spec", "volumeAttributesClassName"):
                reconciliation.note(NoteKind.NOT_EXERCISED, claim, "its volumeAttributesClassName")
            is_served = dig(claim, "spec", "volumeName") or _volume_name(claim) in made
            if storage_class and not is_served and not is_terminating(claim):
                with reconciliation.writing(claim):
                    self._provision(reconciliation, claim, storage_class)

    def would_provision(self, claim: Object) -> bool:
        return class_of(claim) in (None, CLASS_NAME) and not refusal_of(claim)

    def await_effect(self) -> None:
        """There is nothing to wait for, since the checks can tell that a claim is being bound."""

    def _is_given_to_claims(self) -> bool:
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
        marker = {"metadata": {"name": "marker", "namespace": SYSTEM_NAMESPACE}, "spec": spec}
        return class_of(self._api.create(CLAIMS, marker, dryRun="All")) == CLASS_NAME

    def _provision(self, reconciliation: Reconciliation, claim: Object, storage_class: Object) -> None:
        annotations = annotations_of(claim)
        node_name = annotations.get(SELECTED_NODE)
        if node_name == "" and NOT_PROVISIONED in annotations:
            reconciliation.note(NoteKind.WARNING, claim, f"it was not provisioned: {annotations[NOT_PROVISIONED]}")
        elif annotations.get(_PROVISIONER_ANNOTATION) != PROVISIONER:
            self._note_scheduler_bypass(reconciliation, claim)
        elif reason := refusal_of(claim) or _refusal_of_class(storage_class):
            self._refuse(reconciliation, claim, reason)
        elif not node_name:
            return
        elif not (node := self._api.get(NODES, None, node_name)):
            self._annotate(reconciliation, claim, {SELECTED_NODE: None})  # The scheduler then chooses again.
        elif HOSTNAME_LABEL not in labels_of(node):
            reason = f"its node lacks the label {HOSTNAME_LABEL}, which would tie the volume to it"
            self._refuse(reconciliation, claim, reason)
        else:
            volume = _volume(claim, storage_class)
            on_node = {"key": HOSTNAME_LABEL, "operator": "In", "values": [labels_of(node)[HOSTNAME_LABEL]]}
            volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}}
            make_folder(self._client, node, volume["spec"]["hostPath"]["path"])
            self._api.create(VOLUMES, volume)
            reconciliation.is_settled = False

    def _refuse(self, reconciliation: Reconciliation, claim: Object, reason: str) -> None:
        """Unselect the node, so the scheduler says Unschedulable. A real provisioner stalls it for minutes."""
        self._annotate(reconciliation, claim, {SELECTED_NODE: "", NOT_PROVISIONED: reason})

    def _annotate(self, reconciliation: Reconciliation, claim: Object, annotations: Object) -> None:
        metadata = {"annotations": annotations, "resourceVersion": claim["metadata"]["resourceVersion"]}
        reconciliation.note_write(claim, self._api.patch(CLAIMS, claim, {"metadata": metadata}))

    def _note_scheduler_bypass(self, reconciliation: Reconciliation, claim: Object) -> None:
        for pod in self._api.items(PODS, namespace_of(claim), fieldSelector="spec.nodeName!="):
            if name_of(claim) in claim_names(pod):
                text = f"it was not provisioned: {title_of(pod)} names its node, so the scheduler never asks for it"
                reconciliation.note(NoteKind.WARNING, claim, text)


class NetworkStorage(Storage):
    """The `network-storage` add-on: every claim gets a volume, whatever its class, and any node can mount that."""

    stand_in = "a provisioner for every class, whose volumes are folders that any node can mount"

    def would_provision(self, claim: Object) -> bool:
        return True

    def _serve_claims(self, reconciliation: Reconciliation, all_classes: list[Object], made: set[str]) -> None:
        classes = {name_of(item): item for item in all_classes}
        for claim in self._api.items(CLAIMS):
            name = class_of(claim)
            if not name or dig(claim, "spec", "volumeName") or _volume_name(claim) in made or is_terminating(claim):
                continue
            with reconciliation.writing(claim):
                if name not in classes:
                    classes[name] = self._api.create(STORAGE_CLASSES, {"metadata": {"name": name}, **_CLASS})
                    reconciliation.is_settled = False
                # A volume that came before the scheduler had asked for it would make the scheduler fail, and back off.
                elif annotations_of(claim).get(SELECTED_NODE) or not _waits_for_a_pod(classes[name]):
                    volume = _volume(claim, classes[name])
                    for node in self._api.items(NODES):
                        make_folder(self._client, node, volume["spec"]["hostPath"]["path"])
                    self._api.create(VOLUMES, volume)
                    reconciliation.is_settled = False


def refusal_of(claim: Object) -> str | None:
    """What the claim asks for that a folder on one node cannot give."""
    spec = found if isinstance(found := claim.get("spec"), dict) else {}  # A manifest may hold anything.
    for mode in ("ReadWriteMany", "ReadOnlyMany"):
        if isinstance(modes := spec.get("accessModes"), list) and mode in modes:
            return f"a volume on one node cannot be {mode}"
    if spec.get("volumeMode") == "Block":
        return "a folder cannot have volumeMode Block"
    if spec.get("selector") is not None:
        return "a claim with a selector can only take a volume that exists"
    if spec.get("dataSource") or spec.get("dataSourceRef"):
        return "a new folder cannot be filled from a data source"
    return None


def _waits_for_a_pod(storage_class: Object) -> bool:
    return storage_class.get("volumeBindingMode") == _CLASS["volumeBindingMode"]


def _refusal_of_class(storage_class: Object) -> str | None:
    return None if _waits_for_a_pod(storage_class) else "its class chooses no node, since it lacks WaitForFirstConsumer"


def _note_classes(reconciliation: Reconciliation, classes: list[Object]) -> None:
    has_two_defaults = sum(map(is_default_class, classes)) > 1
    for item in classes:
        if has_two_defaults and is_default_class(item) and name_of(item) != CLASS_NAME:
            text = f"it is a second default class: delete storageclass/{CLASS_NAME} first"
            reconciliation.note(NoteKind.WARNING, item, text)
        for key in _IGNORED_IN_CLASS:
            if item["provisioner"] == PROVISIONER and item.get(key):
                reconciliation.note(NoteKind.NOT_EXERCISED, item, f"its {key}")


def _is_due_for_deletion(volume: Object) -> bool:
    return (
        annotations_of(volume).get(PROVISIONED_BY) == PROVISIONER
        and dig(volume, "status", "phase") == "Released"
        and bool(dig(volume, "spec", "claimRef", "uid"))  # A volume with no uid here was freed for another claim.
        and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        and not is_terminating(volume)
    )


def _volume_name(claim: Object) -> str:
    return f"pvc-{uid_of(claim)}"


def _volume(claim: Object, storage_class: Object) -> Object:
    """The volume's folder is named after the claim's uid, so no other claim, even in a later test, finds its data."""
    name = _volume_name(claim)
    identity = {"namespace": namespace_of(claim), "name": name_of(claim), "uid": uid_of(claim)}
    return {
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}},
        "spec": {
            "accessModes": claim["spec"]["accessModes"],
            "capacity": {"storage": claim["spec"]["resources"]["requests"]["storage"]},
            "claimRef": {"apiVersion": CLAIMS.api_version, "kind": CLAIMS.kind, **identity},
            "hostPath": {"path": f"/var/opregress-volumes/{name}", "type": "Directory"},
            "volumeMode": claim["spec"]["volumeMode"],
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "storageClassName": name_of(storage_class),
        },
    }


def make_folder(client: KubeClient, node: Object, path: str) -> None:
    """Return once any user can write there. A simulated node has no disk: the sandbox makes the folders it needs."""
    if str(dig(node, "status", "nodeInfo", "containerRuntimeVersion")).startswith("simulated:"):
        return
    api, folder = client.api, PurePosixPath(path)

    def is_made() -> bool:
        # Each round trip through the controllers deletes this namespace's pods, so the pod may be made again.
        if not (pod := api.get(PODS, SYSTEM_NAMESPACE, folder.name)):
            if image := _pause_image(api.get(NODES, None, name_of(node)) or {}):
                api.create(PODS, _pod(name_of(node), image, folder))
            return False
        if dig(pod, "spec", "nodeSelector"):  # The pod got the marker selector of a concurrent `await_admission`.
            api.delete(PODS, pod, gracePeriodSeconds=0)
            return False
        phase = dig(pod, "status", "phase")
        if phase == "Failed" and not is_terminating(pod):
            why = dig(pod, "status", "message") or [status["state"] for status in container_statuses(pod)]
            raise HarnessError(f"cannot make a volume's folder on {name_of(node)}: {why}")
        if phase == "Succeeded":
            api.delete(PODS, pod, gracePeriodSeconds=0)
        return bool(phase == "Succeeded")

    client.round_trips.require(is_made, f"a volume's folder on {name_of(node)}")


def _pause_image(node: Object) -> str | None:
    """None until the kubelet has listed its images."""
    names = [name for image in maps(node, "status", "images") for name in image.get("names") or ()]
    return next((name for name in names if "/pause:" in name), None)


def _pod(node_name: str, image: str, folder: PurePosixPath) -> Object:
    paths = {f"host-{number}": path for number, path in enumerate((*_SYSTEM_FOLDERS, str(folder.parent)))}
    container = {
        "name": "mkdir",
        "image": image,
        "imagePullPolicy": "Never",
        "command": ["/usr/bin/mkdir", "--parents", "--mode=0777", str(folder)],
        "securityContext": {"runAsUser": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": name, "mountPath": path, "readOnly": path in _SYSTEM_FOLDERS} for name, path in paths.items()
        ],
    }
    return {
        "metadata": {"name": folder.name, "namespace": SYSTEM_NAMESPACE},
        "spec": {
            "nodeName": node_name,
            "tolerations": [{"operator": "Exists"}],
            "hostNetwork": True,
            "automountServiceAccountToken": False,
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [
                {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}} for name, path in paths.items()
            ],
        },
    }
