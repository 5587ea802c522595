"""How a test ends: the closing check, mistyped names, and what the result says was not exercised."""

import pytest
from builders import SCRIPTED, apply, deployment, expect, job, scripted, thing

pytestmark = pytest.mark.slow

WEB, CHANGE = deployment("web"), apply(thing("ConfigMap", "change"))
PYTHON_TEST = """
    import pytest

    @pytest.mark.operator_cluster(images={images!r})
    def test_a(operator_cluster):
        operator_cluster.apply({objects!r})
        operator_cluster.expect_object("cm/made")
"""


def symptom(**keys):
    return {"default": {"symptom": keys}}


def test_an_operator_can_spoil_a_test_after_its_last_step(project):
    def scenario(name, script, *steps, **keys):
        project.scenario(name, apply(*scripted(script), WEB), *steps, images=SCRIPTED, **keys)

    made, web = expect(object="cm/made"), {"name": "web", **expect(pods="deploy/web")}
    dies = "make('made'); think(); exit(2)"
    scenario("dies", dies, made, variants=symptom(cause="Crashed", text="exit code 2"))
    scenario("recovers", "make('made') and (think(), exit(2))", made)
    scenario("undoes", "make('made'); think(); call('DELETE', CONFIG_MAPS + '/made')", made, timeout=5)
    strands = "wait_for('change'); make('made'); think(); strand('web')"
    scenario(
        "strands",
        strands,
        CHANGE,
        web,
        {"run": ["kubectl", "get", "pods"]},
        made,
        variants=symptom(cause="Unschedulable", step="web"),
    )
    scenario(
        "vanishes", "make('made'); strand('op')", made, variants=symptom(cause="Unschedulable", text="must be healthy")
    )
    scenario(
        "beats", "while True: make('made'); call('DELETE', CONFIG_MAPS + '/made'); time.sleep(0.2)", web, timeout=8
    )
    blocked = deployment("op", image="example.test/scripted", nodeSelector={"a": "b"})
    project.scenario("unstarted", apply(blocked), expect(object="cm/bad", absent=True), images=SCRIPTED)
    project.write("test_dies.py", PYTHON_TEST.format(images=SCRIPTED, objects=scripted(dies)))
    outcome = project.run()
    assert {name: (result["verdict"], result["cause"]) for (name, _), result in outcome.results.items()} == {
        "dies": ("reproduced", "Crashed"),
        "recovers": ("verified", None),
        "undoes": ("regressed", "Missing"),
        "strands": ("reproduced", "Unschedulable"),
        "vanishes": ("reproduced", "Unschedulable"),
        "beats": ("regressed", "Looping"),
        "unstarted": ("regressed", "Unschedulable"),
        "test_dies.py::test_a": ("regressed", "Crashed"),
    }
    assert "warning: the operator crashed and recovered" in str(outcome.results["recovers", "default"]["notes"])
    assert "it is deleted and made again" in outcome.results["beats", "default"]["explanation"]
    assert outcome.results["dies", "default"]["steps"][-1]["title"] == "the closing check"


def test_nothing_passes_by_looking_in_the_wrong_place_and_the_result_says_what_was_not_real(project):
    absent = expect(object="deploy/web", absent=True, namespace="later")
    project.scenario("absent", apply(WEB), absent)
    project.scenario("missing", expect(pods="deploy/web", namespace="defualt"), variants=symptom(cause="Missing"))
    project.scenario("made-later", absent, apply(WEB, namespace="later"))

    web, stuck = expect(pods="deploy/web"), deployment("web", nodeSelector={"a": "b"})
    typo, newer = {"example.test/apq": {"run": ["false"]}}, {"example.test/app:2": {"run": ["false"]}}
    project.scenario("typo", apply(WEB), web, images=typo)
    project.scenario(
        "typo-missing", apply(WEB), expect(object="cm/a"), images=typo, variants=symptom(cause="Missing"), timeout=1
    )
    upgrade = apply(deployment("web", image="example.test/app:2"))
    project.scenario("not-reached", apply(stuck), web, upgrade, images=newer, variants=symptom(cause="Unschedulable"))

    # An init container outlasts the timeout however fast the controllers are.
    slow = deployment("web", initContainers=[{"name": "init", "image": "pause"}])
    project.scenario("slow", apply(slow), web, images={"pause": {"run": ["sleep", "3"]}}, timeout="100ms")

    probed = {
        "args": ["--a"],
        "readinessProbe": {"tcpSocket": {"port": 1}},
        "volumeMounts": [{"name": "v", "mountPath": "/v"}],
    }
    real = deployment("op", image="real", container=probed, volumes=[{"name": "v", "emptyDir": {}}])
    once = job("once", initContainers=[{"name": "init", "image": "example.test/app:1"}])
    steps = [apply(real, once), expect(pods="all", state=["Running", "Succeeded"])]
    project.scenario("listed", *steps, images={"real": {"run": ["sleep", "600"]}})
    outcome = project.run()
    assert {name: verdict for (name, _), verdict in outcome.verdicts.items()} == {
        **dict.fromkeys(["absent", "missing", "typo", "typo-missing", "slow"], "error"),
        "made-later": "verified",
        "not-reached": "reproduced",
        "listed": "verified",
    }
    for words in (
        "'defualt' never existed in this test: did you mean 'default'",
        "key 'example.test/apq'",
        "time ran out",
    ):
        assert words in outcome.text
    listed, not_reached = outcome.results["listed", "default"], outcome.results["not-reached", "default"]
    assert listed["notes"] == [
        "not exercised: what a program does after more than 2s of silence (`quiet`)",
        "not exercised: the arguments, mounts and probes of deployment/op",
        "not exercised: the image and init containers of job/once",
        "having no program, job/once succeeded at once",
    ]
    assert (listed["standIns"], listed["simulated"][1:]) == ([], ["the container of real, by a local process"])
    assert (not_reached["simulated"][1:], "never started" in not_reached["notes"][0]) == ([], True)
