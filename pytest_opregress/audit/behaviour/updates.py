"""Whether a change to a live sample has the effect that the same spec has on a new one."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour.driver import WAITS, NotJudged, SampleDriver, creation_of
from pytest_opregress.audit.behaviour.expectations import expect_as_before, expect_pods
from pytest_opregress.audit.behaviour.fields import MARK, SELECTING, Field, Kind, selecting, setting, with_settings
from pytest_opregress.audit.behaviour.operands import Difference, Key, Operands, lacking
from pytest_opregress.audit.behaviour.placement import FIRST, SECOND
from pytest_opregress.checks.objects import describe_changes
from pytest_opregress.checks.replicas import judge_workload
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.kube.diffs import FieldChange, FieldPath
from pytest_opregress.kube.objects import Object, name_of, pod_template, title_of
from pytest_opregress.results.findings import Cause, Finding

# For each stage of a live sample: the key that its fields hold before, and after.
_STAGES = {"set": (None, FIRST), "changed": (FIRST, SECOND), "removed": (SECOND, None)}
_Paths = dict[Key, set[FieldPath]]
_NOWHERE = "no-node-has-this"


def reconfigure(driver: SampleDriver) -> Iterator[Attributed]:
    plain = driver.reference
    if not (fields := [field for field in driver.fields if field.kind is not Kind.REPLICAS]):
        raise NotJudged("no sample has a field for placement, resources, pod labels or the like", is_blocked=False)
    noise, fresh = driver.noise, []
    for mark in (FIRST, SECOND):
        fresh.append(driver.create(_with_key(driver, fields, mark)))
        driver.clear()
    effects: _Paths = defaultdict(set)
    for one, other in combinations([plain, *fresh], 2):
        for difference in noise.differences(one, other):
            effects[difference.key] |= {item.path for item in difference.changes if _is_comparable(item)}
    if not any(effects.values()):
        raise NotJudged("the samples' fields for placement, resources and the like have no effect on a new sample")

    try:
        yield from _change_live_samples(driver, fields, [*fresh, plain], effects, scene=[])
    except _NoResponse:
        driver.clear()
        yield from _change_live_samples(driver, fields, [*fresh, plain], effects, scene=driver.pod_ban())


class _NoResponse(NotJudged):
    pass


def _change_live_samples(
    driver: SampleDriver, fields: list[Field], fresh: list[Operands], effects: _Paths, scene: list[Object]
) -> Iterator[Attributed]:
    """`fresh` has what a new sample makes for each stage, and `effects` the paths that the fields bear on."""
    noise, effects = driver.noise, defaultdict(set, effects)

    def differences(expected: Operands) -> list[Difference]:
        """Nothing else is compared, since an operator may keep a history in its operands."""
        found, now = [], driver.operands()
        # A quota in the scene may be why an object that was deleted does not come back.
        lost = [] if scene else [key for key in lacking(before, now) if effects[key]]
        for item in noise.differences(expected, now):
            changes = [c for c in item.changes if _is_comparable(c) and any(map(c.overlaps, effects[item.key]))]
            found += [replace(item, changes=tuple(changes))] if changes or item.key in lost else []
        return found

    before, responsive = driver.create([*scene, *driver.samples]), set[Key]()
    for (verb, (_, key)), expected in zip(_STAGES.items(), fresh, strict=True):
        driver.change(_with_key(driver, fields, key))
        stale = driver.lasting_past_stages(partial(differences, expected))
        now = driver.operands()
        changed = {item.key for item in noise.differences(before, now)}
        responsive, before = responsive | changed, now
        is_waiting = driver.says_it_waits()
        found = []
        for item in stale:
            effects[item.key] = {path for path in effects[item.key] if not any(c.overlaps(path) for c in item.changes)}
            if item.key in responsive or not is_waiting or not changed:
                found.append(_stale_operand(driver, item, verb, fields, scene))
            else:
                driver.leave_unjudged(f"changes to {title_of(now[item.key])}, which took none: {WAITS}")
        if stale and not changed:
            if not driver.responds_to(_with_key(driver, fields, SECOND if key == FIRST else FIRST)):
                raise _NoResponse(f"nothing happened when the fields were {verb}, nor on another change: {WAITS}")
            yield from found
            return
        yield from found


def _with_key(driver: SampleDriver, fields: list[Field], key: str | None) -> list[Object]:
    return with_settings(driver.samples, [(field, setting(field.kind, key)) for field in fields] if key else [])


def _is_comparable(change: FieldChange) -> bool:
    """Left out are immutable fields, and the labels and annotations in which an operator keeps its own notes."""
    if change.path[:2] in (("spec", "selector"), ("spec", "volumeClaimTemplates")):
        return False
    if not {"labels", "annotations"} & set(change.path):
        return True
    keys = [change.path[-1], *(key for side in (change.old, change.new) if isinstance(side, dict) for key in side)]
    return any(str(key).startswith(MARK) for key in keys)


def _stale_operand(
    driver: SampleDriver, difference: Difference, verb: str, fields: list[Field], scene: list[Object]
) -> Attributed:
    if not difference.actual:
        return _lost_operand(driver, difference, verb)
    names = sorted({_field_name(change) for change in difference.changes})
    sample = title_of(driver.samples[driver.sample_behind(difference.actual) or 0])
    brief = f"it is wrong once these are {verb} on a live sample: {', '.join(names)}"
    finding = Finding(
        Cause.MISMATCH,
        "",
        f"fields of the live {sample} were {verb}, and {title_of(difference.actual)} then differed from that of a "
        "new sample with the same spec",
        describe_changes(difference.actual, difference.changes, "new sample", "live sample"),
        "on an update, set the field from the spec even where the spec leaves it empty, and do not merge the two"
        if verb != "set"
        else "compare this field too when deciding whether to update, and copy it",
        signature=frozenset(f"{name} is not {verb}" for name in names),
        brief=brief,
    )
    # The scenario has only this stage, and only the fields at fault where their names tell which those are.
    at_fault = [field for field in fields if field.kind in names] if set(names) <= set(Kind) else []
    before, after = (_with_key(driver, at_fault or fields, key) for key in _STAGES[verb])
    steps = [creation_of([*scene, *before]), *driver.patches(before, after)]
    return driver.report(difference.actual, finding, *expect_as_before(difference), steps=steps)


def _lost_operand(driver: SampleDriver, difference: Difference, verb: str) -> Attributed:
    assert difference.expected
    finding = Finding(
        Cause.MISSING,
        "",
        f"fields of a live sample were {verb}, and {title_of(difference.expected)} was deleted and not made again",
        driver.last_warnings(),
        "after deleting an object in order to replace it, go on to create it",
        brief="it is lost when a live sample is changed",
    )
    return driver.report(difference.expected, finding, *expect_as_before(difference))


def _field_name(change: FieldChange) -> str:
    return next((str(part) for part in change.path if part in set(Kind)), change.place)


def recover(driver: SampleDriver) -> Iterator[Attributed]:
    if not (driver.reference and (fields := selecting(driver.fields, SELECTING))):
        raise NotJudged("no sample has a field for a node selector or an affinity", is_blocked=False)
    wrong, right = (
        with_settings(driver.samples, [(field, setting(field.kind, FIRST, value)) for field in fields])
        for value in (_NOWHERE, "yes")
    )
    for workload in driver.workloads(driver.create(driver.samples)):
        for finding in judge_workload(driver.context.view(), workload, ("Running", "Succeeded")):
            raise NotJudged(f"{workload.title} is not healthy to begin with: {finding.brief or finding.message}")

    def stranded() -> list[tuple[Workload, list[Object]]]:
        workloads = driver.workloads(driver.operands())
        found = [(item, [pod for pod in (*item.pods, *item.outdated) if _is_stranded(pod)]) for item in workloads]
        return [(workload, pods) for workload, pods in found if pods]

    driver.change(wrong)
    if not driver.comes_true(stranded):
        raise NotJudged(f"a placement that no node fits reached no pod: {WAITS}")
    driver.change(right)
    for workload, pods in driver.lasting_past_stages(stranded):
        if _is_stranded(pod_template(workload.object) or {}):
            why, fault = f"the operator has not updated {workload.title}", "it is not updated"
            hint = "apply a change to the spec even while pods are not Ready, since it may be what mends them"
        else:
            why, fault = f"{workload.title} is up to date, but does not replace the pod", "its pod is not replaced"
            hint = "delete a pod that is Pending at an old revision"
            hint += ", since a StatefulSet's rollout waits for it forever" if workload.kind == "StatefulSet" else ""
        paths = ", ".join(list(dict.fromkeys(map(str, fields)))[:4])
        finding = Finding(
            Cause.UNSCHEDULABLE,
            "",
            f"{paths} was set to a label that no node has, and then put right\n"
            f"still Pending with the wrong label: {', '.join(map(name_of, pods[:5]))}\n{why}",
            hint=hint,
            signature=frozenset([fault]),
            brief="a pod stays Pending after a wrong placement is put right",
        )
        yield driver.report(workload.object, finding, expect_pods(workload.object))


def _is_stranded(pod: Object) -> bool:
    return _NOWHERE in json.dumps([pod["spec"].get("nodeSelector"), pod["spec"].get("affinity")])
