"""Whether two samples can live side by side."""

import copy
import json
import re
from collections import Counter
from collections.abc import Iterator

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour.driver import NotJudged, SampleDriver, step_on
from pytest_opregress.audit.behaviour.expectations import by_lasting_name
from pytest_opregress.audit.behaviour.operands import Operands
from pytest_opregress.audit.releases import FOR_SAMPLES
from pytest_opregress.checks.objects import describe_changes
from pytest_opregress.checks.owners import with_dependents
from pytest_opregress.kube.diffs import FieldChange, content_of, field_changes
from pytest_opregress.kube.objects import (
    Object,
    is_finished,
    name_of,
    namespace_of,
    placed_title_of,
    title_of,
    uid_of,
    walk,
)
from pytest_opregress.results.findings import Cause, Finding
from pytest_opregress.results.record import Request

_ELSEWHERE = "samples-second"
_OWN_NAME = "put the sample's name in its name, and the sample's namespace too if it is cluster-scoped"


def in_namespace(driver: SampleDriver, namespace: str) -> list[Object]:
    """Copies of the namespaced samples, after those of what came with them. None unless the operator watches there."""
    samples = [obj for obj in driver.samples if namespace_of(obj)]
    if not samples or driver.subject.sample_namespace != FOR_SAMPLES:
        return []
    supporting = [obj for obj in driver.subject.supporting_samples if driver.resource_of(obj).namespaced]
    return [_with_metadata(obj, namespace=namespace) for obj in (*supporting, *samples)]


def _with_metadata(obj: Object, **metadata: str) -> Object:
    return copy.deepcopy(obj) | {"metadata": obj["metadata"] | metadata}


def add_copies(driver: SampleDriver) -> Iterator[Attributed]:
    _ = driver.reference
    renamed = [_with_metadata(obj, name=f"{name_of(obj)[:40]}-2nd") for obj in driver.samples]
    reported, is_judged = set(), False
    for copies in filter(None, (renamed, in_namespace(driver, _ELSEWHERE))):
        first = driver.create(driver.samples)
        try:
            driver.create(copies)
        except NotJudged as refusal:
            driver.leave_unjudged(f"a copy of the samples, which was refused: {refusal}")
        else:
            originals = [obj for obj in driver.samples if namespace_of(obj) or copies is renamed]
            pairs = list(zip(originals, copies[-len(originals) :], strict=True))
            pairs = [pair for pair in pairs if not _is_turned_down(driver, first, *pair)]
            is_judged |= bool(pairs)
            for found in _collisions(driver, first, pairs) if pairs else ():
                if found.culprit not in reported:
                    reported.add(found.culprit)
                    yield found
        driver.clear()
    if not is_judged:
        raise NotJudged("the operator turns a second sample down, or makes nothing of it", is_blocked=False)


def _is_turned_down(driver: SampleDriver, first: Operands, sample: Object, twin: Object) -> bool:
    """An operator that is meant for one sample makes nothing of another, does not call it ready, and does not try."""
    if not _owned(driver, sample, first) or driver.comes_true(lambda: _owned(driver, twin)):
        return False
    requests = [entry for entry in driver.record.since(driver.record.changed_at) if isinstance(entry, Request)]
    has_tried = any(item.verb == "create" and item.code == 409 and not item.is_incidental for item in requests)
    has_tried |= any("already owned" in line for line in driver.last_warnings())
    if has_tried or ((driver.read(twin) or {}).get("status") and not driver.says_it_waits([twin])):
        return False
    driver.leave_unjudged(f"{placed_title_of(twin)}, a copy of which the operator makes nothing")
    return True


def _owned(driver: SampleDriver, sample: Object, operands: Operands | None = None) -> list[Object]:
    objects = list((operands or driver.operands()).values())
    _, *owned = with_dependents([driver.read(sample) or sample], objects)
    return [obj for obj in owned if not is_finished(obj) and obj["kind"] != "Job"]


def _collisions(driver: SampleDriver, first: Operands, pairs: list[tuple[Object, Object]]) -> Iterator[Attributed]:
    for sample, twin in pairs:
        yield from _lacking(driver, first, sample, twin)
    now = driver.operands()
    for key, old in first.items():
        changes = list(field_changes(content_of(old), content_of(now.get(key, old))))
        if taken := [item for item in changes if any(_is_taken_over(item, *pair) for pair in pairs)]:
            finding = Finding(
                Cause.MISMATCH,
                "",
                f"a second sample was added, and {title_of(old)} was rewritten for it",
                describe_changes(old, taken, "one sample", "two samples"),
                _OWN_NAME,
                brief="a second sample takes it over from the first",
            )
            yield driver.report(old, finding, _one_more(driver, old))
    created = list(driver.steps)
    after = driver.delete_samples([twin for _, twin in pairs])
    for key, old in first.items():
        if key in now and not is_finished(old) and uid_of(after.get(key, {})) != uid_of(now[key]):
            finding = Finding(
                Cause.MISSING,
                "",
                f"a second sample was added and deleted, and {title_of(old)} of the first went with it",
                hint=_OWN_NAME,
                brief="it is deleted with another sample",
            )
            if len(driver.steps) > len(created):
                first_deletion, *others = driver.steps[len(created) :]
                steps = [*created, first_deletion | {"name": "deletion"}, *others]
                check = {"expect": by_lasting_name(old, "unchanged") | {"since": "deletion"}}
                yield driver.report(old, finding, check, steps=steps)


def _lacking(driver: SampleDriver, first: Operands, sample: Object, twin: Object) -> Iterator[Attributed]:
    """Objects are counted by kind, since a name may hold a hash."""
    owned = [obj for obj in _owned(driver, sample, first) if not _is_named_in_spec(obj, sample)]
    wanted = Counter(obj["kind"] for obj in owned)

    def short() -> list[str]:
        return list(wanted - Counter(obj["kind"] for obj in _owned(driver, twin)))

    kinds = driver.lasting(short)
    names = {name_of(obj).replace(name_of(twin), name_of(sample)) for obj in _owned(driver, twin)}
    lacking = [obj for obj in owned if obj["kind"] in kinds and name_of(obj) not in names]
    is_beside = namespace_of(sample) == namespace_of(twin)
    fixed = [obj for obj in lacking if is_beside and name_of(sample) not in name_of(obj)]
    if lacking and not fixed and driver.says_it_waits([twin]):
        driver.leave_unjudged(f"{placed_title_of(twin)}, a copy that says that it is not ready")
        return
    for obj in fixed or lacking[:1]:  # The rest may be lacking only because the operator stopped at this one.
        finding = Finding(
            Cause.MISSING,
            "",
            f"{placed_title_of(twin)} was added as a copy of {title_of(sample)}, which owns {title_of(obj)}, "
            "and got no such object",
            driver.last_warnings(),
            _OWN_NAME if fixed else "keep what the operator remembers of a sample under its namespace and name",
            brief="a second sample gets none of its own",
        )
        place = obj | {"metadata": obj["metadata"] | {"namespace": namespace_of(obj) and namespace_of(twin)}}
        yield driver.report(obj, finding, _one_more(driver, place))


def _is_named_in_spec(obj: Object, sample: Object) -> bool:
    """A user would give a second sample another such name."""
    values = [
        value for part in walk(sample.get("spec")) for key, value in part.items() if re.search("(?i)name|secret", key)
    ]
    given = [value for value in values if isinstance(value, str) and value and value != name_of(sample)]
    return name_of(sample) not in name_of(obj) and any(name_of(obj).startswith(value) for value in given)


def _is_taken_over(change: FieldChange, sample: Object, twin: Object) -> bool:
    old, new = json.dumps(change.old), json.dumps(change.new)
    return new in (old.replace(part(sample), part(twin)) for part in (name_of, namespace_of) if part(sample))


def _one_more(driver: SampleDriver, obj: Object) -> Object:
    present = driver.context.view().items(driver.resource_of(obj), namespace_of(obj) or None)
    keys = step_on(obj, count=f">{len(present)}")
    return {"expect": keys | {"object": keys["object"].partition("/")[0]}}
