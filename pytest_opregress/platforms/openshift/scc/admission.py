"""Chooses the SCC that admits a pod, or says why none does.

The SCCs are stored ones: they have been through `validation.with_defaults`, and have no `validation.scc_faults`.
"""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pytest_opregress.kube.objects import Object, annotations_of, dig, labels_of, name_of
from pytest_opregress.platforms.openshift.scc.defaulting import (
    UnusableError,
    annotated,
    defaulted,
    missing_annotation,
    with_ranges,
)
from pytest_opregress.platforms.openshift.scc.fields import aggregate, forbidden
from pytest_opregress.platforms.openshift.scc.violations import violations

CHOSEN_SCC = "openshift.io/scc"
REQUIRED_SCC = "openshift.io/required-scc"
SUBJECT_TYPE = "security.openshift.io/validated-scc-subject-type"
Subject = Literal["serviceaccount", "user"]
_EXEMPT_NAMESPACES = {"default", "kube-system", "kube-public", "openshift", "openshift-infra", "openshift-node"}
_IGNORED_METADATA = {"annotations", "ownerReferences", "finalizers", "selfLink", "managedFields"}
_IGNORED_ANNOTATION = "k8s.ovn.org/pod-networks"
_RESTRICTED_WOULD_DO = forbidden(
    "no access to scc/restricted",
    "the pod fails to validate against the `restricted-v2` security context constraint, "
    "but would validate successfully against the `restricted` security context constraint",
)


@dataclass(frozen=True)
class Admitted:
    pod: Object
    scc: str  # The name is empty for a Windows pod, which no SCC judges.


@dataclass(frozen=True)
class NotAdmitted:
    message: str  # the text that follows `pods "NAME" is forbidden: `


def is_exempt(namespace: Object) -> bool:
    return name_of(namespace) in _EXEMPT_NAMESPACES or labels_of(namespace).get("openshift.io/run-level") in ("0", "1")


def is_update_ignored(old: Object, new: Object) -> bool:
    """Whether the update changes only what the garbage collector and the network's controller look after."""
    return _is_windows(new) or _judged_parts(old) == _judged_parts(new)


def changes_required_scc(old: Object, new: Object) -> str | None:
    if annotations_of(old).get(REQUIRED_SCC, "") == annotations_of(new).get(REQUIRED_SCC, ""):
        return None
    return f"invalid change of required security context constraint annotation: {REQUIRED_SCC}"


def admit(
    pod: Object,
    namespace: Object,
    sccs: list[Object],
    grantee: Callable[[Object], Subject | None],
    release: int,
    may_mutate: bool = True,
    is_update: bool = False,
    subresource: str = "",
) -> Admitted | NotAdmitted:
    """One pass of admission: the mutating one, or without `may_mutate` the validating one, which changes nothing.

    An update gets no defaults, except in its ephemeral containers when they are the `subresource`.
    `grantee` is asked about an SCC at most once, and about one that the pod fails only in order to word a refusal.
    """
    if release >= 11 and _is_windows(pod):
        return Admitted(copy.deepcopy(pod), "")
    candidates = _candidates(pod, namespace, sccs, release, may_mutate)
    if isinstance(candidates, NotAdmitted):
        return candidates
    stored = {name_of(scc): scc for scc in sccs}
    subject_of = functools.cache(lambda name: grantee(stored[name]))
    errors: dict[str, list[str]] = {}
    for scc in candidates:
        name, result = name_of(scc), defaulted(pod, scc, release)
        errors[name] = list(violations(result, scc, release))
        if may_mutate and is_update and subresource == "ephemeralcontainers":
            is_change_allowed = _without_ephemeral_containers(result) == _without_ephemeral_containers(pod)
        else:
            is_change_allowed = (may_mutate and not is_update) or result == pod
        if not errors[name] and is_change_allowed and (subject := subject_of(name)):
            if may_mutate:
                result = annotated(result, {CHOSEN_SCC: name} | ({SUBJECT_TYPE: subject} if release >= 20 else {}))
            return Admitted(copy.deepcopy(result), name)
    return _refusal(errors, {name for name in errors if not subject_of(name)}, may_mutate)


def _candidates(
    pod: Object, namespace: Object, sccs: list[Object], release: int, may_mutate: bool
) -> list[Object] | NotAdmitted:
    """The SCCs to try, in order and with the namespace's ranges."""
    chosen = annotations_of(pod).get(CHOSEN_SCC, "")
    if release >= 14 and (required := annotations_of(pod).get(REQUIRED_SCC)):
        if not may_mutate and required != chosen:
            return NotAdmitted(f"required scc/{required} does not match the suggested scc/{chosen}")
        if not (sccs := [scc for scc in sccs if name_of(scc) == required]):
            return NotAdmitted(
                f'failed to retrieve the required SCC "{required}": '
                f'securitycontextconstraints.security.openshift.io "{required}" not found'
            )
    if not sccs:
        return NotAdmitted("no SecurityContextConstraints found in cluster")
    if missing := missing_annotation(namespace):
        return NotAdmitted(f'error fetching namespace "{name_of(namespace)}": unable to find annotation {missing}')
    ordered = in_trial_order(sccs, release)
    if not may_mutate:
        ordered.sort(key=lambda scc: name_of(scc) != chosen)
    candidates, problems = [], []
    for scc in ordered:
        try:
            candidates.append(with_ranges(scc, namespace))
        except UnusableError as error:
            problems.append(str(error))
    # One incomplete SCC refuses every pod, even those that have no right to it.
    return NotAdmitted(aggregate(problems)) if problems else candidates


def _refusal(errors: dict[str, list[str]], denied: set[str], may_mutate: bool) -> NotAdmitted:
    entries = []
    for name, found in errors.items():
        if name in denied:
            entries.append(forbidden(f'provider "{name}"', "not usable by user or serviceaccount"))
        else:
            entries += found
    if "restricted-v2" in errors and "restricted" in denied and not errors["restricted"]:
        entries.append(_RESTRICTED_WOULD_DO)
    # The validating pass prints Go's raw list, and the mutating pass prints an empty aggregate as nil.
    listed = f"[{' '.join(entries)}]"
    if may_mutate:
        listed = aggregate(entries) if entries else "<nil>"
    return NotAdmitted(f"unable to validate against any security context constraint: {listed}")


def _is_windows(pod: Object) -> bool:
    return bool(dig(pod, "spec", "os", "name") == "windows")


def _judged_parts(pod: Object) -> tuple[Object, ...]:
    metadata = {key: value for key, value in (pod.get("metadata") or {}).items() if key not in _IGNORED_METADATA}
    annotations = {key: value for key, value in annotations_of(pod).items() if key != _IGNORED_ANNOTATION}
    return pod | {"metadata": metadata}, annotations


def _without_ephemeral_containers(pod: Object) -> Object:
    return pod | {"spec": pod["spec"] | {"ephemeralContainers": None}}


class _Weights(NamedTuple):
    privileged: int
    host_ports: int
    host_network: int
    host_volumes: int
    other_volumes: int


_WEIGHTS = _Weights(1_600_000, 800_000, 400_000, 200_000, 100_000)
_WEIGHTS_BEFORE_4_9 = _Weights(1_000_000, 400_000, 200_000, 100_000, 50_000)
_STRATEGIES = {"RunAsAny": 40_000, "MustRunAsNonRoot": 30_000, "MustRunAsRange": 20_000, "MustRunAs": 10_000}
_TRIVIAL_VOLUMES = {"secret", "configMap", "emptyDir", "downwardAPI", "projected", "none"}


def in_trial_order(sccs: list[Object], release: int) -> list[Object]:
    return sorted(sccs, key=lambda scc: (-(scc.get("priority") or 0), points(scc, release), name_of(scc)))


def points(scc: Object, release: int) -> int:
    """How permissive OpenShift takes the SCC to be."""
    weights = _WEIGHTS if release >= 9 else _WEIGHTS_BEFORE_4_9
    return (
        weights.privileged * bool(scc.get("allowPrivilegedContainer"))
        + weights.host_ports * bool(scc.get("allowHostPorts"))
        + weights.host_network * bool(scc.get("allowHostNetwork"))
        + _volume_points(set(scc["volumes"]), weights)
        + _STRATEGIES[scc["runAsUser"]["type"]]
        + _STRATEGIES[scc["seLinuxContext"]["type"]]
        + _capability_points(scc)
    )


def _volume_points(volumes: set[str], weights: _Weights) -> int:
    if volumes & {"hostPath", "*"}:
        return weights.host_volumes
    return weights.other_volumes if volumes - _TRIVIAL_VOLUMES else 0


def _capability_points(scc: Object) -> int:
    allowed = [name.upper() for name in scc.get("allowedCapabilities") or []]
    dropped = [name.upper() for name in scc.get("requiredDropCapabilities") or []]
    total = 5000 + 300 * len(scc.get("defaultAddCapabilities") or [])
    total += 4000 if "*" in allowed or "ALL" in allowed else 10 * len(allowed)
    total -= 3000 if "ALL" in dropped else 50 * len(dropped)
    return min(max(total, 0), 9999)


def least_scc(pod: Object, namespace: Object, sccs: list[Object], release: int) -> str | None:
    """The least permissive SCC that would admit the pod as it is. If the pod requires an SCC, no other counts."""
    for scc in sorted(sccs, key=lambda scc: (points(scc, release), name_of(scc))):
        if isinstance(decision := admit(pod, namespace, [scc], lambda _: "serviceaccount", release), Admitted):
            return decision.scc or None
    return None
