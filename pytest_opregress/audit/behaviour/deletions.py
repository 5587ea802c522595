"""What an operator does when an operand, a sample or a sample's namespace is deleted."""

from collections.abc import Iterator
from functools import partial

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour.copies import in_namespace
from pytest_opregress.audit.behaviour.driver import WAITS, NotJudged, SampleDriver, step_on
from pytest_opregress.audit.behaviour.expectations import deletion_of, expect_object
from pytest_opregress.audit.behaviour.operands import Key, Operands, lacking
from pytest_opregress.checks.deletion import what_holds
from pytest_opregress.checks.owners import read_owner
from pytest_opregress.kube.objects import (
    Object,
    dig,
    finalizers_of,
    is_terminating,
    namespace_of,
    owners_of,
    pod_template,
    title_of,
    uid_of,
)
from pytest_opregress.results.findings import Cause, Finding
from pytest_opregress.results.record import Request

MOST_DELETED = 25
# These run once, hold data, or would take all else with them.
_NOT_REPAIRED = ("Job", "Pod", "PersistentVolumeClaim", "PersistentVolume", "Namespace", "CustomResourceDefinition")
_MAY_BE_KEPT = ("PersistentVolumeClaim", "PersistentVolume", "Secret")
_DOOMED = "samples-removed"


def repair(driver: SampleDriver) -> Iterator[Attributed]:
    made = driver.reference and driver.create(driver.samples)
    keys = [key for key in made if key in driver.reference and key.kind not in _NOT_REPAIRED]
    if not keys:
        raise NotJudged("the samples make nothing but Jobs, pods and claims", is_blocked=False)
    if len(keys) > MOST_DELETED:
        driver.leave_unjudged(f"the repair of {len(keys) - MOST_DELETED} objects, past the first {MOST_DELETED}")
    created, is_waiting, late = list(driver.steps), driver.says_it_waits(), []

    def missing(among: list[Key]) -> list[Key]:
        return [key for key in lacking(made, driver.operands()) if key in among]

    present = made
    for key in keys[:MOST_DELETED]:
        if key in present:
            driver.delete([present[key]])
            driver.rest()
            is_staged = pod_template(made[key]) and _has_reacted(driver)
            late += driver.lasting_past_stages(partial(missing, [key])) if is_staged else missing([key])
            present = driver.operands()
    # Any later deletion may have had the operator make everything again, which would hide that it watches only some.
    driver.delete(present[key] for key in late if key in present)
    driver.rest()
    found = []
    for key in driver.lasting(partial(missing, late)):
        finding = Finding(
            Cause.MISSING,
            "",
            f"{title_of(made[key])} was deleted, and the operator had not made it again after {driver.patience:g}s",
            hint="watch the kinds that the operator makes, and make sure of each object on every pass",
            brief="it does not come back when it is deleted",
        )
        steps = [*created, deletion_of(made[key])]
        found.append(driver.report(made[key], finding, expect_object(made[key]), steps=steps))
    driver.clear()
    if found and is_waiting and driver.is_held_up():
        raise NotJudged(f"deleted objects did not come back, but a change has no effect either: {WAITS}")
    yield from found


def _has_reacted(driver: SampleDriver) -> bool:
    """Whether the operator has written anything since the last change."""
    requests = [entry for entry in driver.record.since(driver.record.changed_at) if isinstance(entry, Request)]
    return any(item.is_accepted_write and not (item.is_by_the_test or item.is_on_a_lock) for item in requests)


def remove(driver: SampleDriver) -> Iterator[Attributed]:
    made = driver.reference and driver.create(driver.samples)
    is_waiting = driver.says_it_waits()
    driver.delete_samples(driver.samples)
    if hanging := list(_hanging(driver, driver.samples, is_waiting, "it is deleted")):
        yield from hanging
        return
    left = list(_left_behind(driver, {key: obj for key, obj in made.items() if key in driver.reference}))
    yield from left
    driver.clear()
    if not (copies := in_namespace(driver, _DOOMED)):
        return
    made = driver.create(copies)
    samples = [obj for obj in copies if obj["kind"] in {sample["kind"] for sample in driver.samples}]
    # Kubernetes empties a namespace in no fixed order. Here the samples go last, which is hardest on a finalizer.
    others = [obj for obj in (*made.values(), *copies) if namespace_of(obj) == _DOOMED and obj not in samples]
    earlier = list(driver.steps)
    driver.delete([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _DOOMED}}, *others])
    names = [step_on(obj)["object"] for obj in others if not dig(obj, "metadata", "generateName")]
    options = ["--wait=false", "--ignore-not-found", f"--namespace={_DOOMED}"]
    driver.steps = [*earlier, {"run": ["kubectl", "delete", *options, f"namespace/{_DOOMED}", *names]}]
    driver.context.client.round_trips.require(
        lambda: all(map(is_terminating, filter(None, map(driver.read, samples)))), "the namespace to be emptied"
    )
    driver.rest()
    hanging = list(_hanging(driver, samples, is_waiting, "its namespace is deleted"))
    yield from hanging
    if not (hanging or left):
        yield from _left_behind(driver, {key: obj for key, obj in made.items() if key.namespace != _DOOMED})


def _hanging(driver: SampleDriver, samples: list[Object], is_waiting: bool, when: str) -> Iterator[Attributed]:
    for sample in driver.lasting(lambda: list(filter(None, map(driver.read, samples)))):
        if is_waiting:
            raise NotJudged(f"{title_of(sample)} does not go when {when}, but it was not ready either: {WAITS}")
        held = what_holds(driver.context.view(), sample)
        finding = Finding(
            Cause.MISMATCH,
            "",
            f"{title_of(sample)} is still there {driver.patience:g}s after {when}{held}",
            driver.last_warnings(),
            "remove the finalizer even if what it cleans up is gone, or if its namespace takes no new objects",
            signature=frozenset([f"it stays when {when}"]),
            brief=f"it hangs on a finalizer when {when}",
        )
        yield driver.report(sample, finding, expect_object(sample, absent=True))


def _left_behind(driver: SampleDriver, made: Operands) -> Iterator[Attributed]:
    """What has an owner that lives on is that owner's, or is reported with it."""

    def left() -> list[Object]:
        now = {uid_of(obj): obj for obj in driver.operands().values()}
        kept = [now[uid_of(obj)] for obj in made.values() if uid_of(obj) in now and obj["kind"] not in _MAY_BE_KEPT]
        view = driver.context.view()
        return [obj for obj in kept if not any(read_owner(view, obj, owner) for owner in owners_of(obj))]

    for obj in driver.lasting(left):
        can_be_owned = namespace_of(obj) in map(namespace_of, driver.samples) and not owners_of(obj)
        remedy = "give it an owner reference to the sample" if can_be_owned else "delete it in a finalizer"
        if held := what_holds(driver.context.view(), obj):
            remedy = "remove its finalizer" if finalizers_of(obj) else ""
        finding = Finding(
            Cause.MISMATCH,
            "",
            f"the sample was deleted, and {title_of(obj)}, which was made for it, is still there{held}",
            hint=remedy,
            brief="it is left behind when its sample is deleted",
        )
        yield driver.report(obj, finding, expect_object(obj, absent=True))
