"""Whether every pod goes where a custom resource, or a chart's values, send it."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pytest_opregress import leaves
from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour.driver import NotJudged, SampleDriver
from pytest_opregress.audit.behaviour.expectations import expect_pods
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
    paths = list(map(str, fields))
    listed = ", ".join(paths[:6]) + (f" and {len(paths) - 6} more" if len(paths) > 6 else "")
    message = f"{listed} of {source} were set to a tainted pool of nodes\n{title_of(workload)}: {brief}"
    shown = ("its pods have", *(f"  {line}" for line in details if not line.endswith(": null")))
    shown = shown if len(shown) > 1 else ("its pods have no nodeSelector, affinity or tolerations",)
    return Finding(cause, "", message, shown, hint, signature=frozenset(faults), brief=brief)


def expectation_of(workload: Object, finding: Finding) -> Object:
    if finding.cause is not Cause.MISMATCH:
        return expect_pods(workload, **({"nodes": "pool"} if finding.cause is Cause.WRONG_NODE else {}))
    own = f'self.spec.tolerations.filter(t, has(t.key) && t.key.startsWith("{MARK}/list"))'
    return expect_pods(workload, cel=f"{own}.all(a, {own}.exists_one(b, a.key == b.key))")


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
    for number, settings in enumerate(ways_to_the_pool(fields)):
        driver.steps = list(scene)
        for workload, finding in _misplaced(driver, settings, restarts=not number):
            is_restarted = any("restart" in step for step in driver.steps)
            steps = driver.steps if is_restarted else [CORDON, *driver.steps]
            is_deleted = any("delete" in step for step in steps)
            checks = [{"expect": {"pods": "all", "state": ["Running", "Succeeded"]}}]
            checks = checks if is_deleted else [expectation_of(workload, finding)]
            if finding.cause is Cause.UNSCHEDULABLE and is_restarted:
                checks = [expectation_of(workload, replace(finding, cause=Cause.WRONG_NODE))]
            found = driver.report(workload, finding, *checks, steps=steps)
            if found.culprit.title not in reported:
                reported.add(found.culprit.title)
                yield found
        driver.clear()


def _misplaced(
    driver: SampleDriver, settings: list[tuple[Field, Any]], restarts: bool
) -> Iterator[tuple[Object, Finding]]:
    """Judges the workloads after the samples' creation, after one more pass of the operator, and after their end."""
    passing: dict[str, Object] = {}  # A Job or a pod may be gone by the time of rest.
    judged: set[str] = set()

    def note(obj: Object, is_gone: bool) -> None:
        if not (owner := controller_of(obj)) or not is_built_in(owner["apiVersion"]):
            passing[uid_of(obj)] = obj

    def judge() -> Iterator[tuple[Object, Finding]]:
        present = {uid_of(obj): obj for obj in driver.operands().values() if pod_template(obj)}
        for uid, workload in (dict(passing) | present).items():
            sample = driver.sample_behind(workload)
            fields = [field for field, _ in settings if sample in (None, field.sample)]
            source = title_of(driver.samples[sample or 0])
            if uid not in judged and (finding := misplacement(workload, fields, source)):
                judged.add(uid)
                yield workload, finding

    samples = with_settings(driver.samples, settings)
    with ExitStack() as stack:
        since = present_revision(driver.context.cluster)
        for resource in (JOBS, PODS):
            stack.callback(Watch(driver.api, resource, note, since=since).stop)
        if not any(map(pod_template, driver.create(samples).values())) and not passing:
            had_pods = any(map(pod_template, driver.reference.values()))
            raise NotJudged(f"the samples make no pod{' once they are placed' * had_pods}", is_blocked=had_pods)
        yield from judge()
        if restarts:
            driver.restart_operators()
            yield from judge()
            driver.steps = [step for step in driver.steps if "restart" not in step]
        driver.delete_samples(samples)
        yield from judge()
