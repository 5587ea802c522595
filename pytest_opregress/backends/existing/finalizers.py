"""Tells the finalizers that only the test's own operator would have taken off. Any other may guard something real."""

import re

from pytest_opregress.backends.existing.ownership import Ownership
from pytest_opregress.backends.existing.writers import writes_to
from pytest_opregress.kube.objects import Object, finalizers_of, name_of
from pytest_opregress.kube.resources import CRDS, group_of

_OF_KUBERNETES = re.compile(r"orphan|foregroundDeletion|([\w.-]+\.)?(kubernetes|k8s)\.io(/.*)?")


def of_controllers(obj: Object) -> list[str]:
    """Those that are not Kubernetes' own."""
    return [name for name in finalizers_of(obj) if not _OF_KUBERNETES.fullmatch(name)]


def of_own_operator(obj: Object, ownership: Ownership, has_had_workloads: bool) -> list[str]:
    """One that is named after an API group that the test brought, or whose writer reconciles a kind of that group.

    A test that has had no workload has had no operator, so a finalizer that it did not write is someone else's.
    """
    own_groups, other_groups = _groups(ownership)
    writes, found = writes_to(obj), []
    reconcilers = _reconcilers(obj, ownership) if group_of(obj["apiVersion"]) in own_groups else set()
    for name in of_controllers(obj):
        writers = [write for write in writes if write.holds_finalizer(name)]
        is_reconcilers = any(write.manager in reconcilers for write in writers) and not _is_named_for(
            name, other_groups
        )
        is_by_the_test = any(ownership.writers.is_the_test(obj, write) for write in writers)
        if (_is_named_for(name, own_groups) or is_reconcilers) and (has_had_workloads or is_by_the_test):
            found.append(name)
    return found


def _groups(ownership: Ownership) -> tuple[set[str], set[str]]:
    """The test's API groups, and the others. If one CRD of a group is someone else's, their operator may serve all."""
    present = ownership.of_kind(CRDS)
    own = [*filter(ownership.is_own, present), *filter(CRDS.is_kind_of, ownership.deleted.values())]
    others = {_group_of(crd) for crd in present if not ownership.is_own(crd)}
    return set(map(_group_of, own)) - others, others


def _reconcilers(obj: Object, ownership: Ownership) -> set[str]:
    """Many programs write as `manager`, so a name proves nothing if it is also on something that is not the test's."""
    reporting = {write.manager for write in writes_to(obj) if "f:status" in write.fields and not write.is_by_a_person}
    theirs = [item for item in ownership.objects.values() if not ownership.may_go(item)]
    return reporting - {write.manager for item in theirs for write in writes_to(item)}


def _is_named_for(finalizer: str, groups: set[str]) -> bool:
    return any(f".{finalizer.partition('/')[0]}".endswith(f".{group}") for group in groups)


def _group_of(crd: Object) -> str:
    return name_of(crd).partition(".")[2]
