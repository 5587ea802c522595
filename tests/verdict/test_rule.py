"""Change, rest, judge, as a user's scenarios meet it."""

import re

import pytest
import yaml
from builders import SCRIPTED, apply, deployment, expect, scripted, thing

CHANGE = apply(thing("ConfigMap", "change"))
BEAT = """make('beat')
while True: call('PATCH', CONFIG_MAPS + '/beat', {'data': {'at': str(time.time())}}); time.sleep(0.1)"""
FLICKER = "make('busy'); think(); call('DELETE', CONFIG_MAPS + '/busy')"


def outcomes(outcome):
    return {name: (result["verdict"], result["cause"]) for (name, _), result in outcome.results.items()}


def advice(outcome, name, key):
    """The line with this key that the failure says to add."""
    return yaml.safe_load(re.search(rf"`({key}: .*?)`", outcome.results[name, "default"]["explanation"])[1])


@pytest.mark.slow
def test_each_failure_gives_the_line_that_excuses_it(project):
    _, without_rights = scripted("make('wanted')")
    running, go = expect(pods="deploy/op", transient=True), apply(thing("ConfigMap", "go"))
    restart = {"name": "again", "restart": "deploy/op"}
    steps = {
        "loops": [apply(*scripted(BEAT)), running],
        "panics": [apply(*scripted("print('E1 Observed a panic: \"a\": b', flush=True)")), running],
        "refused": [apply(without_rights), running],
        "passing": [apply(*scripted(FLICKER)), expect(object="cm/busy"), go],
        "old-line": [
            apply(*scripted("make('a') and print('ERROR', flush=True)")),
            restart,
            expect(log="ERROR", of="app=op", absent=True),
        ],
    }
    for name, items in steps.items():
        project.scenario(name, *items, images=SCRIPTED, timeout=8)
    failed = project.run()
    assert outcomes(failed) == {
        "loops": ("regressed", "Looping"),
        "panics": ("regressed", "Crashed"),
        "refused": ("regressed", "Rejected"),
        "passing": ("regressed", "Missing"),
        "old-line": ("regressed", "Mismatch"),
    }
    assert "what keeps changing: data.at" in failed.text
    assert "hint: leave out what differs from pass to pass" in failed.text
    assert [step["status"] for step in failed.results["passing", "default"]["steps"]] == ["passed", "failed", "not run"]

    installed, passing, _ = steps["passing"]
    project.scenario("raced", installed, passing, go | advice(failed, "passing", "immediately"), images=SCRIPTED)
    steps["passing"][1] = expect(object="cm/busy", **advice(failed, "passing", "transient"))
    steps["old-line"][2]["expect"] |= advice(failed, "old-line", "since")
    for name, items in steps.items():
        allow = advice(failed, name, "allow") if name in ("loops", "panics", "refused") else {}
        project.scenario(name, *items, images=SCRIPTED, **allow)
    excused = project.run()
    assert set(excused.verdicts.values()) == {"verified"}, excused.text
    assert "allowed: Looping: configmap/beat" in str(excused.results["loops", "default"]["notes"])


@pytest.mark.slow
def test_a_change_waits_for_rest_and_a_longer_quiet_sees_more(project):
    made_late = apply(*scripted("think(); make('late')"))
    project.scenario("run", made_late, {"run": ["kubectl", "get", "cm/late"]}, images=SCRIPTED)
    project.scenario("batch", apply(*scripted(BEAT)), CHANGE, {"run": ["false"], "immediately": True}, images=SCRIPTED)
    upgrade = [apply(*scripted("pass")), expect(pods="deploy/op"), apply(*scripted(BEAT)), CHANGE]
    project.scenario("upgrade", *upgrade, images=SCRIPTED, timeout=8)
    slow = scripted("make('a'); time.sleep(4); call('DELETE', CONFIG_MAPS + '/a')")
    project.scenario("slow", apply(*slow), expect(object="cm/a"), images=SCRIPTED, quiet="1s")
    by_command = {"run": ["kubectl", "run", "op", "--image=example.test/scripted", "--env=SCRIPT=exit(3)"]}
    project.scenario("by-command", by_command, images=SCRIPTED)
    outcome = project.run("-k", "not slow")
    assert outcomes(outcome) == {
        "run": ("verified", None),
        "batch": ("regressed", "Mismatch"),
        "upgrade": ("regressed", "Looping"),
        "by-command": ("regressed", "Crashed"),
    }
    assert [step["status"] for step in outcome.results["upgrade", "default"]["steps"]][2:] == ["passed", "failed"]
    assert "after more than 2s of silence" in str(outcome.results["run", "default"]["notes"])
    nightly = project.run("--scenario=slow", "--scenario-quiet=7s")
    assert outcomes(nightly) == {"slow": ("regressed", "Missing")}
    assert "--scenario-quiet=7s" in nightly.results["slow", "default"]["rerun"]


def test_nothing_passes_or_reproduces_by_accident(project):
    elsewhere = apply(
        deployment("web"), thing("Event", "e", involvedObject={"namespace": "other"}, reason="Bad"), namespace="other"
    )
    absences = {"object": {"object": "deploy/web", "absent": True}, "pods": {"pods": "app=web", "count": 0}}
    for name, keys in (absences | {"event": {"event": "Bad", "absent": True}}).items():
        project.scenario(name, elsewhere, expect(**keys))
    project.scenario("named", elsewhere, expect(**absences["object"], namespace="default"))
    project.scenario("unused", apply(deployment("web")), expect(pods="all"), images={"controller": {"run": ["false"]}})
    mistyped = {"run": ["sh", "-c", "kubctl get pods"]}
    project.scenario("not-found", mistyped, variants={"default": {"symptom": {"cause": "Mismatch"}}})
    flood = scripted("print('x' * 50_000_000); exit(1)")
    project.scenario("flood", apply(*flood), expect(pods="deploy/op"), images=SCRIPTED)
    project.write(
        "test_own.py",
        """
        import pytest
        def test_mistake(operator_cluster): len(None)
        def test_assertion(operator_cluster): assert operator_cluster is None
        def test_endless(operator_cluster): operator_cluster.kubectl("get", "pods", "--watch", timeout=1)
        @pytest.mark.operator_cluster(images={"controller": {"run": ["false"]}})
        def test_unused(operator_cluster): operator_cluster.expect_object("namespace/default")
        """,
    )
    outcome = project.run()
    errors = ["object", "pods", "event", "unused", "not-found", "test_mistake", "test_endless", "test_unused"]
    assert {name.rpartition(":")[2]: verdict for (name, _), verdict in outcome.verdicts.items()} == {
        **dict.fromkeys(errors, "error"),
        **dict.fromkeys(["flood", "test_assertion"], "regressed"),
        "named": "verified",
    }
    assert (outcome.text.count("is not true in other: add") >= 3, "did not finish in 1s" in outcome.text) == (
        True,
        True,
    )


def test_a_scenario_that_does_not_run_the_candidate_verifies_nothing(project):
    project.scenario("declares", expect(object="namespace/default"), images={"example.test/op": None})
    project.scenario("other", apply(deployment("web")), expect(pods="all"))
    candidate = "--scenario-image=example.test/op=example.test/op:rc1"
    assert project.run(candidate).verdicts["other", "default"] == "skipped"
    alone = project.run(candidate, "-k", "other")
    assert (alone.ret, alone.verdicts) == (1, {("other", "default"): "error"})


@pytest.mark.parametrize(
    ("step", "keys", "words"),
    [
        (expect(log="a", of="all", since="frist"), {}, "did you mean 'first'"),
        (expect(pods="all", since="first"), {}, "`since` does not go with `pods`"),
        (expect(pods="all") | {"immediately": True}, {}, "write `transient: true`"),
        (expect(pods="all"), {"allow": [{"cause": "Loop"}]}, "did you mean 'Looping'"),
        (expect(pods="all"), {"quiet": 0}, "must be longer than 0"),
    ],
)
def test_a_misused_key_is_refused_with_its_line(project, step, keys, words):
    project.scenario("a", {"name": "first", **CHANGE}, step, **keys)
    text = project.run("--scenario-check").text
    assert re.search(rf"scenario.yaml:\d+: .*{re.escape(words)}", text), text
