"""Whether an operator leaves its operands alone when nothing has changed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour.driver import NotJudged, SampleDriver
from pytest_opregress.audit.behaviour.expectations import by_lasting_name
from pytest_opregress.audit.behaviour.operands import Key, Operands
from pytest_opregress.checks.objects import describe_changes
from pytest_opregress.errors import OutOfTime
from pytest_opregress.kube.diffs import FieldChange, content_of, field_changes
from pytest_opregress.kube.objects import Object, is_finished, name_of, pod_template, title_of, uid_of
from pytest_opregress.results.findings import Cause, Fault, Finding

_REPLACED = "the whole object"


def settle(driver: SampleDriver) -> Iterator[Attributed]:
    """A loop ends the wait for rest. What is looked for here is slower, and leaves the operator time to rest."""
    never_rested = None
    try:
        driver.create(driver.samples)
    except OutOfTime as error:  # Operands with generated names may be replaced without end, which is no loop.
        never_rested = error
    history: dict[tuple[Key, str], list[FieldChange]] = defaultdict(list)
    last = driver.operands()

    def has_repeated() -> bool:
        nonlocal last
        now = driver.operands()
        for key in last.keys() & now.keys():
            for change in _changes_to_pods(last[key], now[key]):
                history[key, change.place or _REPLACED].append(change)
        last |= now
        return any(len(changes) > 1 for changes in history.values())

    if not driver.faults:
        driver.watch(has_repeated)
    repeated = {key: (place, changes) for (key, place), changes in history.items() if len(changes) > 1}
    if never_rested and not repeated:
        raise never_rested
    if not repeated:
        driver.rest()
    driver.note_faults()
    driver.faults = [found for found in driver.faults if found.finding.fault is not Fault.REFUSED_WRITE]
    driver.is_spoiled |= bool(driver.faults or not driver.samples)
    for key, (place, changes) in repeated.items():
        brief = f"the operator keeps changing {place}, which replaces its pods"
        finding = Finding(
            Cause.LOOPING,
            "",
            f"{title_of(last[key])} changed {len(changes)} times while nothing was done to its sample",
            describe_changes(last[key], changes[-1:] if changes[-1].path else [], "before", "after"),
            "leave out of a pod template whatever differs from pass to pass, such as a time or the order of a map",
            signature=frozenset([f"keeps changing {place}"]),
            brief=brief,
        )
        pause = {"name": "pause", "run": ["sleep", f"{driver.patience:g}"], "timeout": f"{2 * driver.patience:g}s"}
        yield driver.report(last[key], finding, pause, _unchanged(last[key], "pause"))


def _changes_to_pods(old: Object, new: Object) -> list[FieldChange]:
    """A Job or a pod that is made again after it has finished is a periodic task."""
    if not pod_template(old) or is_finished(old) or old["kind"] == "Job":
        return []
    if uid_of(old) != uid_of(new):
        return [FieldChange((), uid_of(old), uid_of(new))]
    return (
        [] if old["kind"] == "Pod" else list(field_changes(pod_template(old), pod_template(new), ("spec", "template")))
    )


def restart(driver: SampleDriver) -> Iterator[Attributed]:
    before = driver.reference and driver.create(driver.samples)
    if driver.leads is not None:  # What a timer changes anyway is not the restart's doing.
        driver.watch(lambda: False)
        later = driver.rest()
        has_drifted = {key for key, _ in _disturbed(before, later)}
        before = {key: obj for key, obj in later.items() if key not in has_drifted}
    pods = {uid_of(item.object): item.pods for item in driver.workloads(before) if item.kind != "Job"}
    after = driver.restart_operators()
    if not any("restart" in step for step in driver.steps):
        raise NotJudged("the operator is no Deployment, StatefulSet or DaemonSet", is_blocked=False)
    disturbed = dict(_disturbed(before, after))
    remaining = {uid_of(pod) for item in driver.workloads(after) for pod in item.pods}
    for key, obj in before.items():
        lost = [pod for pod in pods.get(uid_of(obj), ()) if uid_of(pod) not in remaining and not is_finished(pod)]
        finding = disturbed.get(key)
        if lost:
            brief = "a restart of the operator replaces its pods"
            message = f"the operator was restarted, and the pods {', '.join(map(name_of, lost))} were replaced"
            finding = finding or Finding(Cause.MISMATCH, "", "", signature=frozenset(["its pods were replaced"]))
            finding = replace(finding, message=message, brief=brief)
        if finding:
            hint = "make an operand depend on its spec alone, and not on the operator's start, memory or map order"
            yield driver.report(obj, replace(finding, hint=hint), _unchanged(obj, "restart"))


def _disturbed(before: Operands, after: Operands) -> Iterator[tuple[Key, Finding]]:
    """An operator may note things in an object's own labels and annotations, which disturbs nothing."""
    for key, old in before.items():
        new = after.get(key)
        if is_finished(old) or old["kind"] in ("Job", "PersistentVolumeClaim"):
            continue
        changes = [
            item for item in field_changes(content_of(old), content_of(new or old)) if item.path[0] != "metadata"
        ]
        if changes or not new or uid_of(new) != uid_of(old):
            what = "changed" if new and uid_of(new) == uid_of(old) else "replaced" if new else "deleted"
            yield (
                key,
                Finding(
                    Cause.MISMATCH,
                    "",
                    f"the operator was restarted, and {title_of(old)} was {what}",
                    describe_changes(old, changes, "before", "after"),
                    signature=frozenset([f"it was {what}"]),
                    brief=f"it is {what} when the operator restarts",
                ),
            )


def _unchanged(obj: Object, since: str) -> Object:
    return {"expect": by_lasting_name(obj, "unchanged") | {"since": since}}
