"""Whether every pod goes where a custom resource, or a chart's values, send it."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from pytest_opregress import leaves
from pytest_opregress.audit.attribution import Attributed, lasting_name
from pytest_opregress.audit.behaviour.driver import NotJudged, SampleDriver, step_on
from pytest_opregress.audit.behaviour.expectations import STARTED, expect_object, expect_pods
from pytest_opregress.audit.behaviour.fields import (
    MARK,
    PLACING,
    SELECTING,
    Field,
    Kind,
    selecting,
    setting,
    with_settings,
)
from pytest_opregress.cluster.topology import plan_nodes
from pytest_opregress.kube.labels import Taint
from pytest_opregress.kube.objects import Object, controller_of, maps, pod_template, title_of, uid_of
from pytest_opregress.kube.placement import selection_obstacles, tolerates, would_take
from pytest_opregress.kube.resources import JOBS, PODS, is_built_in
from pytest_opregress.kube.watch import Watch
from pytest_opregress.live.view import present_revision
from pytest_opregress.results.findings import Cause, Finding
from pytest_opregress.scenario.cluster import ClusterSpec

POOL, FIRST, SECOND = (f"{MARK}/{name}" for name in ("pool", "first", "second"))
# The cluster of every shape that judges behaviour.
NODES: list[Object] = [
    {"name": "control-plane", "role": "control-plane"},
    {"name": "worker", "count": 3, "labels": {FIRST: "yes", SECOND: "yes"}},
    {"name": "pool", "count": 3, "labels": {POOL: "yes"}, "taints": [f"{POOL}:NoSchedule"]},
]
CORDON = {"nodes": {"select": "worker", "cordon": True}}  # A pod that passes quickly then stays to be seen.


def ways_to_the_pool(fields: list[Field]) -> list[list[tuple[Field, Any]]]:
    """The settings that send every pod there: by node selectors, and then by affinities, since each could be lost.

    Each list of tolerations gets one of its own besides, which tells two lists that are joined from one added twice.
    """
    tolerations = [
        (field, setting(field.kind, POOL) + setting(field.kind, f"{MARK}/list-{number}"))
        for number, field in enumerate(item for item in fields if item.kind is Kind.TOLERATIONS)
    ]
    ways = dict.fromkeys(frozenset(selecting(fields, kinds)) for kinds in (SELECTING, reversed(SELECTING)))
    return [[(item, setting(item.kind, POOL)) for item in fields if item in way] + tolerations for way in ways]


def misplacement(workload: Object, fields: list[Field], source: str) -> Finding | None:
    """What is wrong with the workload's pods, once these fields of the `source` have been set to the pool."""
    spec = dict((pod_template(workload) or {})["spec"])
    if workload["kind"] == "Pod":
        spec.pop("nodeName", None)
    if workload["kind"] == "DaemonSet" and tolerates(spec, Taint(f"{MARK}/any", "", "NoSchedule")):
        return None  # It is meant for every node.
    workers, pool = _nodes("worker"), _nodes("pool")
    can_select = any(field.kind in SELECTING for field in fields)
    can_tolerate = any(field.kind is Kind.TOLERATIONS for field in fields)
    strays = can_select and any(would_take(spec, node) for node in workers)
    is_meant_for_pool = any(not any(selection_obstacles(spec, node)) for node in pool)
    is_repelled = can_tolerate and is_meant_for_pool and not tolerates(spec, Taint(POOL, "", "NoSchedule"))
    keys = Counter(str(item.get("key")) for item in maps(spec, "tolerations"))
    twice = [key for key, count in keys.items() if count > 1 and key.startswith(f"{MARK}/list")]
    names = sorted({field.kind.value for field in fields if field.kind in SELECTING}) if strays else []
    names += [Kind.TOLERATIONS.value] if is_repelled else []
    if names:
        cause, faults = Cause.WRONG_NODE if strays else Cause.UNSCHEDULABLE, [f"ignores {name}" for name in names]
        effects = ["could run on other nodes"] * strays + ["cannot run on the pool"] * is_repelled
        brief = f"it ignores {' and '.join(names)}, so it {' and '.join(effects)}"
        hint = f"give its pods the placement in {source} too"
    elif twice:
        cause, faults = Cause.MISMATCH, ["has a toleration twice"]
        brief, hint = "it has the same toleration more than once", "replace the list, and do not append to it"
    else:
        return None
    details = [f"{key}: {json.dumps(spec.get(key))}" for key in ("nodeSelector", "affinity", "tolerations")]
    paths = list(dict.fromkeys(map(str, fields)))
    listed = ", ".join(paths[:6]) + (f" and {len(paths) - 6} more" if len(paths) > 6 else "")
    message = f"{listed} of {source} were set to a tainted pool of nodes\n{title_of(workload)}: {brief}"
    shown = ("its pods have", *(f"  {line}" for line in details if not line.endswith(": null")))
    shown = shown if len(shown) > 1 else ("its pods have no nodeSelector, affinity or tolerations",)
    return Finding(cause, "", message, shown, hint, signature=frozenset(faults), brief=brief)


def expectation_of(workload: Object, finding: Finding) -> Object:
    if finding.cause is not Cause.MISMATCH:
        return expect_pods(workload, **({"nodes": "pool"} if finding.cause is Cause.WRONG_NODE else {}))
    holder = {"Pod": "", "CronJob": ".spec.jobTemplate.spec.template"}.get(workload["kind"], ".spec.template")
    own = f'self{holder}.spec.tolerations.filter(t, has(t.key) && t.key.startsWith("{MARK}/list"))'
    return expect_object(workload, cel=f"{own}.all(a, {own}.exists_one(b, a.key == b.key))")


def _nodes(group: str) -> list[Object]:
    planned = plan_nodes(ClusterSpec.model_validate({"nodes": NODES}), leaves.platforms()["kubernetes"])
    return [{"metadata": {"name": n.name, "labels": n.labels}, "spec": {}} for n in planned if n.group.name == group]


def place(driver: SampleDriver) -> Iterator[Attributed]:
    if not (driver.reference and (fields := [field for field in driver.fields if field.kind in PLACING])):
        raise NotJudged("no sample has a field for a node selector, an affinity or tolerations", is_blocked=False)
    scene: list[Object] = []
    if not any(field.kind is Kind.TOLERATIONS for field in fields):
        scene, driver.is_spoiled = [{"nodes": {"select": "pool", "taints": []}}], True
        driver.perform(scene[0])
    reported: set[str] = set()
    for workload, finding in _misplaced(driver, ways_to_the_pool(fields)):
        found = driver.report(workload, finding, steps=[*scene, *_scenario(driver.steps, workload, finding)])
        # Once its sample has gone, the same workload is known by its own name alone.
        titles = {found.culprit.title, f"{workload['kind'].lower()}/{lasting_name(workload)}"}
        if found.culprit.title not in reported:
            reported |= titles
            yield found


def _scenario(steps: list[Object], workload: Object, finding: Finding) -> list[Object]:
    if any("delete" in step for step in steps):
        return [CORDON, *steps, {"expect": {"pods": "all", "state": STARTED}}]
    if finding.cause is Cause.MISMATCH:
        return [*steps, expectation_of(workload, finding)]
    if any("restart" in step for step in steps):  # A cordon would keep the operator's own new pod out.
        return [*steps, expect_pods(workload, nodes="pool")]
    return [CORDON, *steps, expectation_of(workload, finding)]


def _misplaced(driver: SampleDriver, ways: list[list[tuple[Field, Any]]]) -> Iterator[tuple[Object, Finding]]:
    """Judges the workloads once the samples are created, after further passes of the operator, and at their end."""
    passing: dict[str, Object] = {}  # A Job or a pod may be gone by the time of rest.

    def note(obj: Object, is_gone: bool) -> None:
        if not (owner := controller_of(obj)) or not is_built_in(owner["apiVersion"]):
            passing[uid_of(obj)] = obj

    def judge(settings: list[tuple[Field, Any]]) -> Iterator[tuple[Object, Finding]]:
        present = {uid_of(obj): obj for obj in driver.operands(even_looping=True).values() if pod_template(obj)}
        for workload in ({uid: passing.pop(uid) for uid in list(passing)} | present).values():
            sample = driver.sample_behind(workload)
            fields = [field for field, _ in settings if sample in (None, field.sample)]
            if finding := misplacement(workload, fields, title_of(driver.samples[sample or 0])):
                yield workload, finding

    is_waiting = False
    with ExitStack() as stack:
        since = present_revision(driver.context.cluster)
        for resource in (JOBS, PODS):
            stack.callback(Watch(driver.api, resource, note, since=since).stop)
        for settings in ways:
            driver.clear()
            samples = with_settings(driver.samples, settings)
            if not any(map(pod_template, driver.create(samples).values())) and not passing:
                had_pods = any(map(pod_template, driver.reference.values()))
                raise NotJudged(f"the samples make no pod{' once they are placed' * had_pods}", is_blocked=had_pods)
            yield from judge(settings)
            if settings is ways[0]:
                is_waiting, created = driver.says_it_waits(), list(driver.steps)
                driver.restart_operators()
                yield from judge(settings)
                driver.steps = created
            driver.delete_samples(samples)
            yield from judge(settings)
    if is_waiting:  # It may have made no second pass over its workloads so far.
        driver.clear()
        faults = list(driver.faults)
        made = driver.create([*driver.pod_ban(), *with_settings(driver.samples, ways[0])])
        for workload in filter(pod_template, made.values()):
            driver.perform({"patch": step_on(workload, merge={"metadata": {"annotations": {f"{MARK}/look": "again"}}})})
        driver.rest()
        for workload, finding in judge(ways[0]):
            if finding.cause is Cause.MISMATCH:
                driver.faults = faults  # A list that grows on each pass is also a loop, but this names its cause.
                yield workload, finding
