"""When a wait ends, on a virtual clock."""

import math
from dataclasses import dataclass, field

import pytest

from pytest_opregress import Cause, Finding
from pytest_opregress.results.findings import FindingState
from pytest_opregress.runner.steps.expect import goal_of
from pytest_opregress.scenario.steps import Expect
from pytest_opregress.verdict.policy import Decision, Goal, WaitPolicy, Workloads
from pytest_opregress.verdict.timing import Timing

STUCK = [Finding(Cause.UNSCHEDULABLE, "pod a", "no node")]
MISSING = [Finding(Cause.MISSING, "cm/a", "never appeared")]
STARTING = [Finding(Cause.MISMATCH, "pod a", "Pending", state=FindingState.PENDING)]
FORBIDDEN = [Finding(Cause.MISMATCH, "log", "panic", state=FindingState.FINAL)]
PASS, FAIL = Decision.PASS, Decision.FAIL


PENDING, MOVING = (Workloads(states=frozenset([state])) for state in (FindingState.PENDING, FindingState.PROGRESSING))


@dataclass
class Look:
    findings: list = field(default_factory=list)
    workloads: Workloads = field(default_factory=Workloads)
    has_operator: bool = False
    has_outside_actor: bool = False
    rested_at: float = math.inf
    unwritten_since: float = math.inf
    is_about_a_program: bool = False
    is_starting: bool = False
    is_slow_to_end: bool = False
    was_true_before_change: bool = False
    has_timer: bool = False
    is_getting_image: bool = False
    shows_symptom: bool = False
    is_symptom_explained: bool = True
    lacks_symptom_event: bool = False

    is_looping: bool = False

    def loops(self, start, end):
        return ["a loop"] if self.is_looping else []


AT_WORK = {"has_operator": True, "rested_at": -math.inf}
SYMPTOM = {"has_operator": True, "shows_symptom": True}


def wait(story, goal=None, timing=None, expects_symptom=False, **options):
    """The decision, and its time to a tenth of a second. `story` maps each time to what is seen from then on."""
    policy = WaitPolicy(goal or Goal("it", None, **{"timeout": 30, **options}), timing or Timing(), 0, expects_symptom)
    for tick in range(100_000):
        now = tick / 100
        decision = policy.decide(story[max(time for time in story if time <= now)], now)
        if decision not in (Decision.WAIT, Decision.FLUSH):
            return decision, pytest.approx(now, abs=0.06)
    raise AssertionError("it never ended")


def test_it_passes_as_soon_as_it_is_true():
    assert wait({0: Look(STARTING), 3: Look()}) == (PASS, 3)


def test_with_no_operator_a_steady_failure_ends_at_rest():
    assert wait({0: Look(STUCK)}) == (FAIL, 0.15)
    assert wait({0: Look(MISSING)}) == (FAIL, 0.6)


def test_silence_from_before_the_wait_counts_but_spares_neither_the_flush_nor_the_programs_rest():
    assert wait({0: Look(MISSING, unwritten_since=-0.4)}) == (FAIL, 0.2)
    assert wait({0: Look(**AT_WORK, unwritten_since=-9), 2: Look(unwritten_since=-9)}, needs_rest=True) == (PASS, 2)
    policy = WaitPolicy(Goal("it", None, 30, needs_rest=True), Timing(), started=0)
    looks = [(0, -9), (0.05, 0.05), (0.3, 0.05), (0.35, 0.05)]  # The flush shows that something has been written.
    decisions = [policy.decide(Look(unwritten_since=since), now) for now, since in looks]
    assert decisions == [Decision.FLUSH, Decision.WAIT, Decision.FLUSH, PASS]


def test_what_the_flush_brings_to_light_is_waited_for():
    policy = WaitPolicy(Goal("it", None, 30), Timing(), started=0)
    looks = [(0, Look(STUCK)), (1, Look(STUCK)), (9, Look(STUCK, Workloads("changed"))), (10, Look())]
    assert [policy.decide(look, now) for now, look in looks] == [Decision.WAIT, Decision.FLUSH, Decision.WAIT, PASS]


@pytest.mark.parametrize(
    "busy",
    [{"workloads": PENDING}, SYMPTOM | AT_WORK, {"is_getting_image": True}],
    ids=["pods", "cpu", "image"],
)
def test_a_failure_is_not_final_while_something_is_at_work(busy):
    assert wait({0: Look(STUCK, **busy), 20: Look()}) == (PASS, 20)


def test_the_schedulers_back_off_is_waited_out():
    look = Look(STUCK, Workloads(states=frozenset([FindingState.RETRIED])))
    assert wait({0: look}, timing=Timing(scheduler_backoff=11)) == (FAIL, 11)


@pytest.mark.parametrize("actor", ["has_operator", "has_outside_actor", "has_timer"])
def test_an_operator_or_a_timer_gets_the_whole_timeout(actor):
    assert wait({0: Look(MISSING, **{actor: True}), 29: Look()}) == (PASS, 29)
    assert wait({0: Look(MISSING, **{actor: True})}) == (FAIL, 30.17)


def test_the_symptom_ends_an_operators_time_early():
    assert wait({0: Look(STUCK, **SYMPTOM | AT_WORK), 2: Look(STUCK, **SYMPTOM)}) == (FAIL, 2)
    assert wait({0: Look(MISSING, **SYMPTOM, is_symptom_explained=False), 29: Look()}) == (PASS, 29)


def test_a_symptoms_event_gets_time_to_arrive():
    assert wait({0: Look(STUCK, lacks_symptom_event=True)}) == (FAIL, 2)


def test_what_cannot_be_undone_fails_at_once():
    assert wait({0: Look(FORBIDDEN, has_operator=True)}) == (FAIL, 0)


def test_holds():
    assert wait({0: Look(STARTING), 1: Look()}, holds=5) == (PASS, 6)
    assert wait({0: Look(), 4: Look(STARTING), 4.1: Look()}, holds=5) == (FAIL, 4)
    assert wait({0: Look()}, holds=60) == (PASS, 60)


def test_holds_counts_only_the_time_in_which_a_lapse_would_fail():
    story = {0: Look(**AT_WORK), 6: Look()}
    assert wait(story, holds=5, needs_rest=True) == (PASS, 11)
    assert wait(story | {8: Look(STARTING), 8.1: Look()}, holds=5, needs_rest=True) == (FAIL, 8)
    assert wait(story, holds=5, needs_rest=True, must_not_lapse=True) == (PASS, 6)


def test_running_must_outlast_a_kubelets_slowness_to_notice_an_exit():
    story = {0: Look(), 2: Look(STARTING), 3: Look()}
    assert wait(story, timing=Timing(exit_notice=2.5), has_program=bool) == (PASS, 5.5)


@pytest.mark.parametrize(
    "expect",
    [
        {"pods": "app=web", "count": 0},
        {"pods": "all"},
        {"pods": "app=web", "count": "<=2"},
        {"pods": "app=web", "count": 2},
        {"pods": "deploy/web", "count": "<3"},
        {"object": "cm/a", "matches": {"metadata": {"finalizers": []}}},
        {"object": "cm/a", "cel": "!has(self.data)"},
        {"pods": "app=web"},
        {"object": "cm/a", "absent": True},
        {"object": "cm/a", "matches": {"data": None}},
        {"event": "Failed", "absent": True},
    ],
    ids=str,
)
def test_it_is_not_true_just_because_it_is_early(expect):
    goal = goal_of(Expect.model_validate(expect), "default", 30)
    assert wait({0: Look(workloads=PENDING), 9: Look(STUCK)}, goal)[0] is FAIL
    assert wait({0: Look(**AT_WORK), 1.9: Look(STUCK, has_operator=True)}, goal)[0] is FAIL
    assert wait({0: Look(**AT_WORK), 2: Look(has_operator=True)}, goal) == (PASS, 2)


def test_a_negative_expectation_may_not_lapse():
    assert wait({0: Look(**AT_WORK), 1: Look(STARTING), 1.1: Look()}, needs_rest=True, must_not_lapse=True) == (
        FAIL,
        1,
    )


def test_what_was_true_before_a_change_must_hold_until_rest():
    stale = Look(was_true_before_change=True, **AT_WORK)
    assert wait({0: stale, 1: Look(STUCK, **SYMPTOM)}, can_be_stale=True)[0] is FAIL
    assert wait({0: stale, 1: Look(STARTING, **AT_WORK), 3: Look(**AT_WORK), 5: Look()}, can_be_stale=True) == (PASS, 5)
    assert wait({0: Look(**AT_WORK), 1: Look(STUCK)}, can_be_stale=True) == (PASS, 0)


def test_a_program_is_running_only_once_it_has_come_to_rest():
    starting = Look(is_about_a_program=True, **AT_WORK)
    crash = [Finding(Cause.CRASHED, "pod a", "exit code 1")]
    assert wait({0: starting, 9: Look(crash)}, has_program=bool)[0] is FAIL
    assert wait({0: starting, 9: Look(is_about_a_program=True)}, has_program=bool) == (PASS, 9)
    assert wait({0: Look(**AT_WORK)}, has_program=bool) == (PASS, 0)


def test_a_symptom_must_last_for_holds():
    shown, options = Look(STUCK, **SYMPTOM), {"holds": 8, "expects_symptom": True}
    assert wait({0: shown}, **options) == (FAIL, 8)
    assert wait({0: shown, 5: Look()}, **options) == (PASS, 13)
    assert wait({0: shown, 5: Look()}, timeout=3, **options) == (PASS, 13)
    assert wait({0: shown, 5: Look(STARTING), 6: shown}, **options) == (FAIL, 14)
    assert wait({0: Look(STARTING), 35: shown}, **options)[0] is Decision.SYMPTOM_TOO_BRIEF


def test_time_that_runs_out_on_progress_is_no_verdict():
    rollout = {time: Look(STARTING, Workloads(progress=time, states=PENDING.states)) for time in range(0, 90, 2)}
    assert wait(rollout) == (Decision.STILL_MOVING, 47)
    assert wait({0: Look(STARTING, MOVING)}) == (Decision.STILL_MOVING, 47)
    assert wait({0: Look(MISSING, **AT_WORK)}) == (Decision.STILL_MOVING, 47)
    assert wait({0: Look(STARTING, MOVING), 33: Look()}) == (Decision.CAME_TOO_LATE, 33)
    assert wait({0: Look(STARTING, MOVING), 33: Look(STUCK)})[0] is FAIL


def test_a_pod_that_gets_nowhere_fails_at_the_timeout_even_if_it_is_replaced_again_and_again():
    circle = {time / 10: Look(STARTING, Workloads(time, time % 2, PENDING.states)) for time in range(600)}
    assert wait({0: Look(STARTING, PENDING)}) == (FAIL, 30.17)
    assert wait(circle)[0] is FAIL


def test_a_check_that_needs_rest_never_passes_without_it():
    assert wait({0: Look(**AT_WORK)}, needs_rest=True)[0] is Decision.STILL_MOVING
    assert wait({0: Look(**AT_WORK), 2: Look(has_operator=True)}, needs_rest=True, timeout=1) == (PASS, 2)
    assert wait({0: Look(workloads=PENDING)}, needs_rest=True) == (PASS, 30.17)
    assert wait({0: Look(workloads=PENDING)}, needs_rest=True, is_judged_at_rest=True) == (PASS, 5.15)


def test_an_operator_that_is_starting_is_not_stuck_before_the_timeout():
    starting = Look(workloads=PENDING, is_starting=True)
    assert wait({0: starting, 20: Look()}, is_judged_at_rest=True) == (PASS, 20.15)
    assert wait({0: starting}, is_judged_at_rest=True) == (PASS, 30.17)


def test_rest_has_the_scenarios_timeout_in_a_step_with_a_shorter_one():
    assert wait({0: Look(**AT_WORK), 40: Look(has_operator=True)}, needs_rest=True, timeout=3) == (PASS, 40)


def test_a_loop_is_the_cause_only_where_it_keeps_a_goal_from_being_judged():
    true, false = (Look(findings, **AT_WORK, is_looping=True) for findings in ([], STUCK))
    assert wait({0: true}, needs_rest=True) == (Decision.LOOPING, 30)
    assert wait({0: false, 20: true, 21: false}, needs_rest=True) == (Decision.LOOPING, 30)
    assert wait({0: true, 1: false}, needs_rest=True) == (FAIL, 30)


def test_a_timed_toleration_is_waited_for():
    soon, never = Workloads(eviction_in=10), Workloads(eviction_in=3600)
    assert wait({0: Look(STUCK, soon), 10: Look()}) == (PASS, 10)
    assert wait({0: Look(workloads=soon), 10: Look(STUCK)}, needs_rest=True)[0] is FAIL
    assert wait({0: Look(workloads=never)}, needs_rest=True) == (PASS, 0.15)
    assert wait({0: Look(STUCK, never)}) == (FAIL, 30.17)
    assert wait({0: Look(workloads=soon)}, needs_rest=True) == (PASS, 15.15), "replacements renew it without end"


@pytest.mark.parametrize(
    ("expect", "decision"),
    [({"pods": "deploy/a"}, FAIL), ({"pods": "a=b", "count": "<=2"}, FAIL), ({"pods": "all"}, PASS)],
)
def test_waiting_for_rest_does_not_excuse_a_lapse_under_holds(expect, decision):
    goal = goal_of(Expect.model_validate(expect | {"holds": 4}), "default", 30)
    story = {0: Look(was_true_before_change=True, **AT_WORK), 1: Look(STARTING, **AT_WORK), 2: Look()}
    assert wait(story, goal)[0] is decision


def test_a_grace_period_puts_off_only_a_timeout_that_the_test_has_not_set():
    story = {0: Look(STARTING, PENDING), 5: Look(STARTING, PENDING, is_slow_to_end=True), 60: Look()}
    assert wait(story) == (PASS, 60)
    assert wait(story, timing=Timing().for_test(30, None)) == (FAIL, 30.15)
    assert wait(story, timeout=10) == (FAIL, 10.15)
    assert wait({0: story[5]}) == (FAIL, 330.15)
