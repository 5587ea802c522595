"""Work, rest and loops, from a record on a virtual clock."""

import math
import random
from dataclasses import dataclass, field, replace

import pytest

from pytest_opregress import Cause, Finding
from pytest_opregress.kube.resources import CONFIG_MAPS, EVENTS, LEASES, Resource
from pytest_opregress.results.record import Change, Exit, ObjectChange, ObjectKey, PodChange, PodKey, Record, Request
from pytest_opregress.scenario.model import Allowance
from pytest_opregress.verdict.allowances import Allowances
from pytest_opregress.verdict.conduct import Conduct
from pytest_opregress.verdict.policy import Decision, Goal, WaitPolicy, Workloads
from pytest_opregress.verdict.timing import Timing
from pytest_opregress.verdict.work import Activity, Work

ACCOUNT = "system:serviceaccount:default:op"
OLD, NEW = (PodKey(name, "default", name, "deployment/op", {}) for name in ("old", "new"))
REVIEWS = Resource("authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews")
TIMING = Timing(timeout=20)
BROKEN = [Finding(Cause.MISMATCH, "configmap/state", "broken")]


def request(time, name="state", verb="patch", resource=CONFIG_MAPS, pod="new", **keys):
    return Request(time, verb, ObjectKey.of(resource, "default", name), **{"user": ACCOUNT, "pod_uid": pod, **keys})


def on_lock(time, verb, pod):
    return request(time, "lock", verb, LEASES, pod, is_on_a_lock=True)


class Story:
    def __init__(self, *entries, allow=(), timing=TIMING):
        self.record = Record()
        self.conduct, self.allowances = Conduct(self.record), Allowances(list(map(Allowance.model_validate, allow)))
        self.work = Work(self.record, self.conduct, self.allowances, timing)
        for entry in (Change(0), *entries):
            self.record.add(entry)

    def rests_from(self):
        """When the rest begins that lasts."""
        return next(now / 10 for now in range(999, -1, -1) if self.work.rested_at((now - 1) / 10) < (now - 1) / 10)


@pytest.mark.parametrize(
    "entry",
    [
        request(5),
        request(5, user="opregress-admin", pod=""),
        request(5, verb="delete"),
        PodChange(5, NEW, "Ready", "worker-0"),
        Exit(5, NEW, "main", 1),
        ObjectChange(5, ObjectKey.of(CONFIG_MAPS, "default", "state"), "manager"),
        on_lock(5, "update", "new"),
        Change(5),
    ],
    ids=["write", "own write", "delete", "pod", "exit", "seen change", "new leader", "change"],
)
def test_what_is_work(entry):
    assert Story(entry).rests_from() == 7


@pytest.mark.parametrize(
    "entry",
    [
        request(5, verb="get"),
        request(5, code=403),
        request(5, code=409),
        request(5, is_dry_run=True),
        request(5, resource=EVENTS),
        request(5, resource=REVIEWS),
        request(5, subresource="token"),
        on_lock(5, "update", "new"),
    ],
    ids=["read", "refusal", "conflict", "dry run", "event", "review", "token", "renewal"],
)
def test_what_is_not(entry):
    assert Story(on_lock(0, "create", "new"), entry).rests_from() == 2


def test_a_silence_that_has_ended_was_rest_only_if_its_end_is_known_exactly():
    seen = ObjectChange(5, ObjectKey.of(CONFIG_MAPS, "default", "state"), "manager")
    assert [Story(entry).work.rested_at(6) for entry in (request(5), seen)] == [5, -math.inf]


def test_an_allowed_write_is_not_work_and_hides_no_other():
    story = Story(request(5, "other"), request(9, "beat"), allow=[{"cause": "Looping", "text": "configmap/beat"}])
    assert story.rests_from() == 7
    assert list(story.allowances.used) == [f"Looping: configmap/beat in namespace default, written by {ACCOUNT}"]


def test_a_crash_loop_is_work_only_until_its_third_exit_after_each_change():
    exits = [Exit(time, NEW, "main", 1) for time in range(1, 9)]
    assert Story(*exits).rests_from() == 5
    assert Story(*exits, Change(4.5)).rests_from() == 9


def test_computing_is_work_once_it_is_steady_and_until_its_limit():
    def rests_at(is_computing, share):
        work = Story().work
        for tick in range(1, 300):
            work.observe(Activity(is_computing(tick), tick / 10 * share), awaits_lock=False, now=tick / 10)
            if work.rested_at(tick / 10) >= tick / 10:
                return pytest.approx(tick / 10, abs=0.21)
        return None

    assert rests_at(lambda tick: tick % 10 == 5, share=0.01) == 2
    assert rests_at(lambda tick: tick < 50, share=1) == 7
    assert rests_at(lambda tick: True, share=1) == 10
    assert rests_at(lambda tick: True, share=0.01) is None, "a starved program gets all the time that it needs"


def test_the_cluster_is_unwritten_since_the_first_look_that_saw_it_so_or_the_tests_last_change():
    def since(*stored, entries=()):
        work = Story(*entries).work
        for now, state in enumerate(stored, 1):
            work.observe(Activity(revisions=state and {"key": state}), awaits_lock=False, now=now)
        return work.unwritten_since

    assert (since("a", "a", "a"), since("a", "b", "b"), since("a", "b", "a")) == (1, 2, 3)
    assert since("a", "a", "a", entries=[Change(2.5)]) == 2.5
    assert since(None, None) == math.inf


def test_a_lock_is_abandoned_while_someone_asks_for_it_and_its_holder_has_gone_or_exited():
    assert not Story(on_lock(1, "create", "old"), on_lock(2, "get", "new")).conduct.abandoned_locks({"new"})
    pods = [PodChange(0, pod, "Ready", "") for pod in (OLD, NEW)]
    story = Story(*pods, *(replace(on_lock(1, verb, "old"), user=f"{ACCOUNT}-v1") for verb in ("create", "update")))
    story.record.add(replace(on_lock(1, "get", "observer"), user=f"{ACCOUNT}-observer"))
    abandoned = story.conduct.abandoned_locks
    assert not abandoned({"new", "observer"})
    story.record.add(on_lock(2, "get", "new"))
    assert (bool(abandoned({"old", "new"})), bool(abandoned({"new"}))) == (False, True)
    story.record.add(on_lock(3, "update", "new"))
    story.record.add(Exit(4, NEW, "main", 1))
    assert not abandoned({"new"})
    story.record.add(on_lock(5, "get", "new"))
    assert abandoned({"new"})
    story.record.add(on_lock(6, "update", "new"))
    assert (abandoned({"new"}), story.rests_from()) == ([], 8)


@dataclass
class Look:
    work: Work
    now: float
    findings: list
    workloads: Workloads = field(default_factory=Workloads)
    has_operator = True
    has_outside_actor = is_starting = is_slow_to_end = has_timer = is_getting_image = shows_symptom = (
        lacks_symptom_event
    ) = False

    @property
    def rested_at(self):
        return self.work.rested_at(self.now)

    @property
    def unwritten_since(self):
        return self.work.unwritten_since

    def loops(self, start, end):
        return self.work.loops(start, end, self.now)


@dataclass
class Operator:
    requests: list = field(default_factory=list)
    states: dict = field(default_factory=lambda: {-math.inf: False})  # whether it is broken, from each time on
    computing: list = field(default_factory=list)  # from, to
    outcome: Decision = Decision.PASS

    def cpu_seconds(self, now):
        return sum(min(max(now - start, 0), end - start) for start, end in self.computing)


def random_operator(rng):
    """It is never silent for `quiet` before it has finished. Its right outcome is worked out here."""
    operator, time, cpu_left = Operator(), 0, TIMING.most_cpu - 1
    kind = rng.choice(["finishes", "finishes", "beats", "loops", "wanders"])
    last = rng.uniform(0, TIMING.timeout + 3) if kind in ("finishes", "beats") else 200
    slowest = rng.choice([0.2, 1, 1.95])
    while time < last:
        if last < 200 and rng.random() < 0.05 and cpu_left > 3 and time < TIMING.timeout / 4:
            operator.computing.append((time, time := time + rng.uniform(2, 3)))
            cpu_left -= 3
        else:
            time += rng.uniform(0.02, slowest)
        operator.requests.append(request(time, f"made-{time}" if kind == "wanders" else "state"))
        operator.states[time] = rng.random() < 0.5
    late = [item for item in operator.requests if TIMING.timeout / 2 <= item.time <= TIMING.timeout]
    if kind == "wanders":
        operator.outcome = Decision.STILL_MOVING
    elif kind == "loops" or (len(late) >= 10 and time + TIMING.quiet > TIMING.timeout):
        operator.outcome = Decision.LOOPING
    elif operator.states[max(operator.states)]:
        operator.outcome = Decision.FAIL
    if kind == "beats":
        period = rng.uniform(TIMING.quiet + 0.01, TIMING.quiet + 1)
        operator.requests += [request(time + period * number, "beat") for number in range(1, 60)]
    noise = [{"resource": EVENTS}, {"code": 403}, {"is_dry_run": True}, {"verb": "list"}]
    operator.requests += [request(rng.uniform(0, 60), **rng.choice(noise)) for _ in range(40)]
    operator.requests.sort(key=lambda item: item.time)
    return operator


def outcome_with_gaps(operator, next_gap):
    story, unread = Story(), list(operator.requests)
    policy = WaitPolicy(Goal("rest", None, TIMING.timeout, is_judged_at_rest=True), TIMING, started=0)
    before = now = 0
    while True:
        while unread and unread[0].time <= now:
            story.record.add(unread.pop(0))
        used = operator.cpu_seconds(now)
        story.work.observe(Activity(used > operator.cpu_seconds(before), used), awaits_lock=False, now=now)
        is_broken = operator.states[max(time for time in operator.states if time <= now)]
        decision = policy.decide(Look(story.work, now, BROKEN if is_broken else []), now)
        if decision not in (Decision.WAIT, Decision.FLUSH):
            return decision
        before, now = now, now + next_gap()


@pytest.mark.parametrize("seed", range(10))
def test_the_verdict_never_depends_on_the_gaps_between_looks(seed):
    rng = random.Random(seed)
    for _ in range(15):
        operator = random_operator(rng)
        for longest in (0.5, 1.5, 3, 4):
            assert outcome_with_gaps(operator, lambda: rng.uniform(0.05, longest)) is operator.outcome  # noqa: B023
