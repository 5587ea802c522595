"""The shapes that judge behaviour, on an operator whose faults can be switched on."""

import json
import re
import signal
import sys
from contextlib import suppress

import psutil
import pytest
import yaml
from audits import findings, queue_manifests, write_operator, write_queue_project
from builders import SCRIPTED, deployment, scripted, widget, widget_crd
from project import eventually, still_running

pytestmark = pytest.mark.slow

SERVERS = "statefulset of queue/mail (queue)"
FOUND_FOR = {
    "job-lacks-tolerations": ("placement", "job of queue/mail (queue)", "Unschedulable"),
    "keeps-labels": ("reconfigure", SERVERS, "Mismatch"),
    "leaves-pending-pod": ("recovery", SERVERS, "Unschedulable"),
    "new-password": ("operator-restart", "secret/mail", "Mismatch"),
    "misses-services": ("repair", "service/mail", "Missing"),
    "needs-secret-to-go": ("removal", "queue/mail", "Mismatch"),
    "shares-binding": ("two-samples", "clusterrolebinding/mail", "Mismatch"),
    "trusts-status": ("interrupted", "configmap/mail-*", "Mismatch"),
}


def mend(project, folder):
    for file in (project.path / folder).iterdir():
        scenario = yaml.safe_load(file.read_text())
        del scenario["images"]["example.test/queues"]["run"][2:]
        file.write_text(yaml.safe_dump(scenario))


def check_exports(project, count):
    failing = project.run("found", "--numprocesses=3")
    assert list(failing.verdicts.values()) == ["regressed"] * count, failing.text
    mend(project, "found")
    mended = project.run("found", "--numprocesses=3")
    assert list(mended.verdicts.values()) == ["verified"] * count, mended.text


@pytest.mark.exhaustive
def test_each_fault_is_found_by_its_own_shape_and_written_as_a_scenario(project):
    audit = write_queue_project(project, *FOUND_FOR)
    shapes = " or ".join(shape for shape, *_ in FOUND_FOR.values())
    reports = ["--audit-sarif=out.sarif", "--scenario-markdown=out.md", "--audit-export=found"]
    outcome = project.run(*audit, *reports, "-k", shapes)
    assert findings(outcome) == set(FOUND_FOR.values()), outcome.text
    outcome.assert_outcomes(xfailed=len(FOUND_FOR))
    outcome.stdout.fnmatch_lines(["*spec.template.metadata.labels.opregress.test/first", "*- new sample: *absent"])
    outcome.stdout.fnmatch_lines(
        ["*data.key", "*- before: [[]hidden]", "*secret/mail was last written by deployment/op"]
    )
    assert "opregress: repair found service/mail: Missing" in outcome.text
    assert "after write 3 (create configmap/mail-" in (project.path / "out.md").read_text()
    results = json.loads((project.path / "out.sarif").read_text())["runs"][0]["results"]
    places = {item["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for item in results}
    count = len(FOUND_FOR) + 1  # A label is kept both when it is changed and when it is removed.
    assert (len(results), places) == (count, {"config/samples/queue.yaml"})
    assert project.run("--scenario-check", "found").stdout.lines == [f"{count} scenario files are valid"]
    check_exports(project, count)


@pytest.mark.exhaustive
def test_the_sound_operator_is_clean(project):
    outcome = project.run(*write_queue_project(project), "-k", "behaviour or plain")
    assert outcome.verdicts.pop(("big-cluster", "default")) == "skipped"  # It runs in no sandbox.
    assert list(outcome.verdicts.values()) == ["verified"] * 12, outcome.text


def test_a_template_that_changes_on_a_timer_fails_and_its_scenario_does_until_it_is_mended(project):
    outcome = project.run(*write_queue_project(project, "stamps"), "-k", "settles", "--audit-export=found")
    assert (findings(outcome), outcome.ret) == ({("settles", SERVERS, "Looping")}, 1), outcome.text
    check_exports(project, 1)


def test_an_operator_that_waits_for_its_application_is_not_judged(project):
    outcome = project.run(*write_queue_project(project, "waits-for-application"), "-k", "reconfigure or recovery")
    for result in outcome.results.values():
        assert (result["verdict"], result["findings"], result["isBlocked"]) == ("skipped", [], True)
        assert "may be waiting for its application" in result["explanation"]
    assert len(outcome.results) == 2


@pytest.mark.exhaustive
def test_a_change_that_comes_in_stages_and_an_object_that_comes_back_renamed_are_no_findings(project):
    outcome = project.run(*write_queue_project(project, "pauses", "renames-service"), "-k", "reconfigure or repair")
    assert list(outcome.verdicts.values()) == ["verified"] * 2, outcome.text


def test_a_password_of_the_first_try_is_hidden_in_a_confirmed_finding(project):
    outcome = project.run(*write_queue_project(project, "new-password", "shows-password"), "-k", "operator-restart")
    assert ("operator-restart", SERVERS, "Mismatch") in findings(outcome), outcome.text
    outcome.stdout.fnmatch_lines(["*containers[[]queue].args*", "*- before: *[[]hidden]*"])
    assert not re.search(r"\b[0-9a-f]{24}\b", outcome.text + json.dumps(list(outcome.results.values())))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ("only-deletes", ("reconfigure", SERVERS, "Missing")),
        ("crashes-on-selector", ("recovery", "deployment/op", "Crashed")),
    ],
)
def test_a_change_that_destroys_the_operand_or_the_operator_is_a_finding(project, fault, found):
    outcome = project.run(*write_queue_project(project, fault), "-k", found[0])
    assert findings(outcome) == {found}, outcome.text


def test_a_finding_that_a_second_try_does_not_repeat_is_dropped(project):
    outcome = project.run(*write_queue_project(project, "leaks-once"), "-k", "removal", "-v")
    assert outcome.verdicts == {("removal", "default"): "verified"}, outcome.text
    assert "a second try did not repeat: clusterrolebinding/samples.mail" in outcome.text


def test_a_sample_of_which_nothing_is_made_is_advice_and_keeps_the_trials_from_passing(project):
    binding, operator = scripted("pass")
    binding["subjects"][0]["namespace"] = "operator"
    write_queue_project(project)
    project.write("images.yaml", SCRIPTED)
    project.write("sample.yaml", widget("idle"))
    audit = write_operator(project, widget_crd(), binding, operator)
    outcome = project.run(audit, "--audit-images=images.yaml", "--audit-sample=sample.yaml", "-k", "plain or repair")
    assert (findings(outcome), outcome.ret) == ({("plain-install", "widget/idle", "Missing")}, 0), outcome.text
    assert (
        outcome.results["repair", "default"]["explanation"] == "not judged: the operator makes nothing of the samples"
    )


def test_an_upgrade_that_replaces_an_operands_pods_is_advice(project):
    _, images = write_queue_project(project)
    *others, operator = queue_manifests("queues")
    operator["spec"]["template"]["spec"]["containers"][0]["image"] = "example.test/old:1"
    write_operator(project, *others, operator, name="old.yaml")
    known = yaml.safe_load((project.path / "images.yaml").read_text())
    old = {"run": [*known["example.test/queues"]["run"], "labels-pods"]}
    project.write("images.yaml", known | {"example.test/old": old})
    outcome = project.run("--audit-operator=config/default", images, "--audit-upgrade-from=old.yaml", "-k", "upgrade")
    assert (findings(outcome), outcome.ret) == ({("upgrade", SERVERS, "Mismatch")}, 0), outcome.text


@pytest.mark.usefixtures("sandbox")
def test_a_binary_that_dies_for_want_of_a_platforms_api_gets_the_profile_as_its_hint(project):
    program = f"""\
        #!{sys.executable}
        import ssl, sys, time, urllib.request
        account = "/var/run/secrets/kubernetes.io/serviceaccount"
        headers = {{"Authorization": "Bearer " + open(account + "/token").read()}}
        request = urllib.request.Request("https://kubernetes.default.svc/apis", headers=headers)
        served = urllib.request.urlopen(request, context=ssl.create_default_context(cafile=account + "/ca.crt")).read()
        if b"config.openshift.io" not in served:
            sys.exit('no matches for kind "Proxy" in version "config.openshift.io/v1"')
        time.sleep(3600)
    """
    project.write("bin/manager", program).chmod(0o755)
    operator = deployment("op", container={"name": "manager", "command": ["operator"]})
    # This container has the same image, and a command that the binary is not.
    operator["spec"]["template"]["spec"]["initContainers"] = [
        {"name": "other", "image": "example.test/app:1", "command": ["/migrate"]}
    ]
    audit = [write_operator(project, operator), "--audit-binary=bin/manager", "-k", "plain"]
    outcome = project.run(*audit)
    (finding,) = outcome.results["plain-install", "default"]["findings"]
    assert (finding["cause"], "--audit-profile=openshift-4" in finding["hint"]) == ("Crashed", True)
    assert "bin/manager as /usr/local/bin/operator in container manager of deployment/op" in outcome.text
    assert project.run(*audit, "--audit-profile=openshift-4").verdicts == {("plain-install", "default"): "verified"}


@pytest.mark.own_planes
def test_an_interrupted_audit_ends_all_its_lanes(project):
    run = project.start(*write_queue_project(project), "-k", "settles or repair or interrupted")

    def operators():
        children = psutil.Process(run.pid).children(recursive=True)
        with suppress(psutil.NoSuchProcess):
            return [child for child in children if "queue_operator.py" in " ".join(child.cmdline()[:2])]
        return []

    eventually(lambda: len(operators()) >= 2)
    everything = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(signal.SIGINT)
    assert run.wait(90) == pytest.ExitCode.INTERRUPTED
    eventually(lambda: not still_running(everything), 20)


CHART = """
{{- range $name, $hook := dict "web" "" "migrate" "pre-upgrade" "probe" "test" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  annotations: {{ if $hook }}{helm.sh/hook: {{ $hook }}}{{ else }}{}{{ end }}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: "example.test/app:1"}]
      {{- if or (eq $name "web") $.Values.isMended }}
      tolerations: {{ toJson $.Values.pods.tolerations }}
      {{- end }}
      nodeSelector: {{ toJson $.Values.pods.nodeSelector }}
{{- end }}
"""


def test_a_hook_that_ignores_a_charts_values_is_found_accepted_and_written_as_a_scenario(project):
    project.write("chart/Chart.yaml", {"apiVersion": "v2", "name": "web", "version": "1.0.0"})
    project.write("chart/templates/all.yaml", CHART)
    project.write("chart/values.yaml", "pods:\n  nodeSelector: {}\n  # tolerations: []\nisMended: false")
    audit = ["--audit-operator=chart", "-k", "chart-placement"]
    outcome = project.run(*audit, "--audit-export=found", "--audit-baseline=base.yaml", "--audit-baseline-update")
    assert findings(outcome) == {("chart-placement", "job/migrate", "Unschedulable")}, outcome.text
    assert yaml.safe_load((project.path / "base.yaml").read_text())["accepted"][0]["faults"] == ["ignores tolerations"]
    assert list(project.run("found").verdicts.values()) == ["regressed"]

    project.write("chart/values.yaml", "pods:\n  nodeSelector: {}\n  # tolerations: []\nisMended: true")
    assert list(project.run(*audit).verdicts.values()) == ["verified"]
    assert list(project.run("found").verdicts.values()) == ["verified"]
