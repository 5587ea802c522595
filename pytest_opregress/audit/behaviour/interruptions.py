"""Whether an operator that is killed between two writes finishes its work after its restart."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour.driver import WAITS, NotJudged, SampleDriver, step_on
from pytest_opregress.audit.behaviour.expectations import expect_as_before
from pytest_opregress.audit.behaviour.operands import Difference, Key, Operands
from pytest_opregress.checks.objects import describe_changes
from pytest_opregress.checks.workloads import Workload
from pytest_opregress.kube.objects import title_of
from pytest_opregress.live.interruptions import Interruption
from pytest_opregress.results.findings import Cause, Finding
from pytest_opregress.results.record import Request
from pytest_opregress.verdict.health import is_sent_by

MOST_INTERRUPTIONS = 20


def interrupt(driver: SampleDriver) -> Iterator[Attributed]:
    noise, reported = driver.noise, set[Key]()
    undisturbed = driver.create(driver.samples)
    (operator, writes), is_waiting = _busiest_operator(driver), driver.says_it_waits()
    # What any restart or further pass changes is not the doing of an interruption.
    restarted = driver.restart_operators()
    drift = {(item.key, change.path) for item in noise.differences(undisturbed, restarted) for change in item.changes}
    reported |= undisturbed.keys() ^ restarted.keys()
    driver.clear()

    def differences(expected: Operands, among: Collection[Key] = ()) -> list[Difference]:
        found = []
        for item in noise.differences(expected, driver.operands()):
            changes = tuple(c for c in item.changes if (item.key, c.path) not in drift and not _is_a_note(c.path))
            if item.key not in reported and item.key in (among or [item.key]) and (changes or not item.changes):
                found.append(Difference(item.key, item.expected, item.actual, changes))
        return found

    for count in sorted(driver.leads or range(1, min(writes, MOST_INTERRUPTIONS) + 1)):
        driver.perform({"interrupt": step_on(operator.object, "pods", afterWrites=count)})
        driver.create(driver.samples, may_lack=True)
        lasting = driver.lasting(partial(differences, undisturbed))
        interruption = driver.context.interruptions.asked.pop()
        if interruption.killed_at is None:  # How often an operator writes a status depends on chance.
            break
        found = {item.key: _unfinished(driver, item, interruption) for item in lasting}
        reached = driver.operands()
        driver.clear()
        if found and is_waiting and driver.is_held_up():
            raise NotJudged(f"work was left after write {count}, but a change has no effect either: {WAITS}")
        if driver.leads is None and found.keys() & reached.keys():
            # An operator that works in stages may only have got further, so an undisturbed run gets the same time.
            driver.create(driver.samples)
            still = driver.lasting(partial(differences, reached, among=found))
            found = {item.key: found[item.key] for item in still}
            driver.clear()
        if found:
            driver.new_leads.add(count)
            reported |= found.keys()
            yield from found.values()


def _is_a_note(path: tuple[object, ...]) -> bool:
    """An operator may count its passes, or note their times, in an object's own annotations."""
    return path[:2] == ("metadata", "annotations")


def _busiest_operator(driver: SampleDriver) -> tuple[Workload, int]:
    """The operator that has written the most for the samples, and how often."""
    entries = [entry for entry in driver.record.since(driver.created_at) if isinstance(entry, Request)]
    operators = driver.operators()
    counts = Counter(
        number
        for write in entries
        for number, operator in enumerate(operators)
        if write.is_accepted_write and any(is_sent_by(write, pod) for pod in operator.pods)
    )
    for number, count in counts.most_common(1):
        return operators[number], count
    raise NotJudged("no operator has written anything for the samples")


def _unfinished(driver: SampleDriver, difference: Difference, interruption: Interruption) -> Attributed:
    obj, write = difference.actual or difference.expected, interruption.last_write
    assert obj
    assert write
    what = "differs" if difference.changes else "is one too many" if difference.actual else "is never made"
    last = f"{write.verb} {write.key.title}" + (f" ({write.subresource})" if write.subresource else "")
    finding = Finding(
        Cause.MISMATCH if difference.actual else Cause.MISSING,
        "",
        f"the operator was killed after write {interruption.after_writes} ({last}), and started again\n"
        f"compared with an undisturbed run, {title_of(obj)} {what}",
        describe_changes(obj, difference.changes, "undisturbed", "interrupted"),
        "check each object by itself on every pass, and never take one write as a sign that the next was made",
        brief=f"it {what} if the operator is killed between two writes",
    )
    return driver.report(obj, finding, *expect_as_before(difference))
