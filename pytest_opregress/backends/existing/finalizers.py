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
    groups, writes = _own_groups(ownership), writes_to(obj)
    is_of_own_kind = group_of(obj["apiVersion"]) in groups
    reconcilers = {write.manager for write in writes if "f:status" in write.fields and not write.is_by_a_person}
    found = []
    for name in of_controllers(obj):
        writers = [write for write in writes if write.holds_finalizer(name)]
        is_named_so = any(f".{name.partition('/')[0]}".endswith(f".{group}") for group in groups)
        is_reconcilers = is_of_own_kind and any(write.manager in reconcilers for write in writers)
        is_by_the_test = any(write.holds_run_label or ownership.is_by_the_test(obj, write) for write in writers)
        if (is_named_so or is_reconcilers) and (has_had_workloads or is_by_the_test):
            found.append(name)
    return found


def _own_groups(ownership: Ownership) -> set[str]:
    """Where a group has a CRD of someone else's too, their operator may serve all of it."""
    present = ownership.of_kind(CRDS)
    own = [*filter(ownership.is_own, present), *filter(CRDS.is_kind_of, ownership.deleted.values())]
    return set(map(_group_of, own)) - {_group_of(crd) for crd in present if not ownership.is_own(crd)}


def _group_of(crd: Object) -> str:
    return name_of(crd).partition(".")[2]
