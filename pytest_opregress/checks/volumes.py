"""What a pod's claims have to do with its not being scheduled."""

import json
from collections.abc import Hashable
from dataclasses import dataclass

from pytest_opregress.checks.view import View
from pytest_opregress.kube.objects import Object, annotations_of, dig, name_of, namespace_of
from pytest_opregress.kube.resources import CLAIMS, PODS, VOLUMES
from pytest_opregress.kube.volumes import (
    NOT_PROVISIONED,
    SELECTED_NODE,
    STORAGE_CLASSES,
    claim_names,
    class_of,
    is_default_class,
    is_reserved_for,
    is_within_reach,
)

PROVIDE_A_VOLUME = "provide a PersistentVolume; `missingVolumes: stub` makes one for a claim in the step's manifests"
_ADD_STORAGE = "add `addons: [storage]` to `cluster`"


@dataclass(frozen=True)
class ClaimFault:
    """Why nothing provisions a claim."""

    claim: str
    text: str
    hint: str
    is_lasting: bool  # No existing volume could end the fault.


class PodClaims:
    """The claims of one pod that has no node, at one look."""

    def __init__(self, view: View, pod: Object) -> None:
        self._view, self._pod = view, pod
        names = claim_names(pod)
        in_namespace = view.items(CLAIMS, namespace_of(pod)) if names else []
        self._claims = [claim for claim in in_namespace if name_of(claim) in names]
        self._volumes = view.items(VOLUMES) if self._claims else []
        self._bound = [
            (claim, volume)
            for claim in self._claims
            for volume in self._volumes
            if name_of(volume) == claim["spec"].get("volumeName")
        ]

    def situation(self) -> Hashable:
        """A key that is equal for pods whose claims differ in nothing but their names."""
        ties = json.dumps([dig(volume, "spec", "nodeAffinity") for _, volume in self._bound], sort_keys=True)
        is_being_bound = self.is_being_bound()
        fault = self.fault()
        return ties, is_being_bound, (fault.text, fault.is_lasting) if fault else None

    def out_of_reach(self, node: Object) -> list[str]:
        """The names of the claims whose volumes are tied to other nodes."""
        return [name_of(claim) for claim, volume in self._bound if not is_within_reach(volume, node)]

    def fault(self) -> ClaimFault | None:
        faults = (self._fault_of(claim) for claim in self._claims if not claim["spec"].get("volumeName"))
        return next((fault for fault in faults if fault), None)

    def is_being_bound(self) -> bool:
        """Whether the scheduler has chosen a node and waits for a volume. Its last refusal stays on the pod meanwhile.

        The scheduler polls once a second, so its wait lasts until some time after the claim is bound.
        """
        for claim in self._claims:
            is_asked_for = annotations_of(claim).get(SELECTED_NODE)
            is_reserved = any(is_reserved_for(volume, claim) for volume in self._volumes)
            if dig(claim, "status", "phase") != "Bound" and (is_asked_for or is_reserved):
                return True
        return any(self._was_made_for_pod(claim, volume) for claim, volume in self._bound)

    def _was_made_for_pod(self, claim: Object, volume: Object) -> bool:
        is_newer = volume["metadata"]["creationTimestamp"] >= self._pod["metadata"]["creationTimestamp"]
        if not is_newer or not annotations_of(claim).get(SELECTED_NODE):
            return False
        others = self._view.items(PODS, namespace_of(claim))
        return not any(pod["spec"].get("nodeName") and name_of(claim) in claim_names(pod) for pod in others)

    def _fault_of(self, claim: Object) -> ClaimFault | None:
        name, wanted = name_of(claim), class_of(claim)
        if any(is_reserved_for(volume, claim) for volume in self._volumes):
            return None
        if reason := annotations_of(claim).get(NOT_PROVISIONED):
            return ClaimFault(name, f"was not provisioned: {reason}", f"change the claim, or {PROVIDE_A_VOLUME}", True)
        classes = self._view.items(STORAGE_CLASSES)
        if wanted in set(map(name_of, classes)):
            return None
        remedy = "leave storageClassName out" + ("" if any(map(is_default_class, classes)) else f" and {_ADD_STORAGE}")
        if wanted is None:
            text, remedy = "names no StorageClass, and got no default", _ADD_STORAGE
        elif wanted:
            text = f"names the StorageClass {wanted}, which does not exist"
        else:
            text = 'has storageClassName "", which turns provisioning off'
        may_get_default = wanted is None and bool(classes)
        has_free_volume = any(not dig(volume, "spec", "claimRef") for volume in self._volumes)
        return ClaimFault(name, text, f"{remedy}, or {PROVIDE_A_VOLUME}", not (may_get_default or has_free_volume))
