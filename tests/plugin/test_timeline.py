"""The timeline of real runs: in the evidence, in Allure, and as it happens."""

import json
import logging
import re

import pytest
from builders import SCRIPTED, apply, deployment, expect, pod, scripted, thing, widget, widget_crd
from kubernetes import client
from pages import Page

PASSWORD = "correct-horse-9"
MARKUP = '<img src=x onerror="alert(1)">'
WORK = f"""
print({MARKUP!r})
make('state')
for size in ('1', '2', '2'):
    call('PATCH', CONFIG_MAPS + '/state', {{'data': {{'size': size}}}})
call('PATCH', CONFIG_MAPS + '/given', {{'data': {{'colour': 'red'}}}})
call('PATCH', '/api/v1/nodes/worker-0', {{'metadata': {{'labels': {{'a': 'c'}}}}}})
web = read(DEPLOYMENTS + '/web')['spec']['template']['spec']
web['containers'][0]['env'][0]['value'] = 'another-' + 'word'
call('PATCH', DEPLOYMENTS + '/web', {{'spec': {{'template': {{'spec': web}}}}}})
call('POST', CONFIG_MAPS, {{'metadata': {{'name': 'Bad'}}}})
made = 'made-by-' + 'the-operator'
call('POST', '/api/v1/namespaces/default/secrets', {{'metadata': {{'name': 'own'}}, 'stringData': {{'a': made}}}})
call('PATCH', '/api/v1/namespaces/default/secrets/own', {{'stringData': {{'a': made + '-2', 'pin': 'x7'}}}})
call('PATCH', CONFIG_MAPS + '/state', {{'data': {{'copy': made}}}})
print('error: cannot log in with', base64.b64decode(read('/api/v1/namespaces/default/secrets/db')['data']['p']))
print('done')
"""
TOLD = [
    "step    apply",
    "write   the test: create deployment/op in namespace default",
    r"pod     pod/op-\S+ in namespace default is (Running|Ready) on worker-\d",
    "write   deployment/op: create configmap/state in namespace default",
    "write   deployment/op: patch configmap/state in namespace default",
    "! refusal deployment/op: create configmap/Bad in namespace default: 422 .*RFC 1123",
    "wait    the cluster is at rest",
]
CHANGES = [
    'configmap/state in namespace default: data: (none) -> {"size": "1"}',
    'configmap/state in namespace default: data.size: "1" -> "2"',
    'configmap/state in namespace default: data.copy: (none) -> "[hidden]"',
    "secret/own in namespace default: data.a; data.pin",
    'node/worker-0: metadata.labels.a: (none) -> "c"',
    "deployment/web in namespace default: spec.template.spec.containers[main].env[DB_PASSWORD].value: "
    '"[hidden]" -> "[hidden]"',
]


def web(password):
    return deployment("web", container={"env": [{"name": "DB_PASSWORD", "value": password}]})


def evidence_of(project, name):
    (folder,) = project.path.glob(f"evidence/{name}-*")
    return {file.name: file.read_text() for file in folder.iterdir()}


@pytest.mark.slow
def test_a_timeline_tells_in_order_what_each_actor_did_and_no_secret(project):
    given = [thing("Secret", "db", stringData={"p": PASSWORD}), thing("ConfigMap", "given", data={"colour": "red"})]
    steps = [apply(*given, web("first-word"), *scripted(WORK)), expect(log="done", of="deploy/op")]
    project.scenario("passes", *steps, images=SCRIPTED, allow=[{"cause": "Rejected"}])
    project.scenario("fails", apply(pod("stuck", nodeSelector={"a": "b"})), expect(pods="all"))
    reports = ["--scenario-evidence=evidence", "--alluredir=allure"]
    outcome = project.run(*reports, "--scenario-evidence-all", "--scenario-follow", "-qq")
    assert sorted(outcome.verdicts.values()) == ["regressed", "verified"], outcome.text

    files = evidence_of(project, "passes")
    for text in (files["timeline.txt"], outcome.text):
        assert re.search("(?s:.*)".join(TOLD), text), text
        assert re.search(r"event   Normal Scheduled on pod/op-", text)
        assert re.search(r"! log     deployment/op: \[\w{5}/main\] error: cannot log in with b'\[hidden\]'", text)
        assert sorted(re.findall("change  (.*)", text)) == sorted(CHANGES)
    everything = [outcome.text, *files.values(), *(file.read_text() for file in project.path.glob("allure/*"))]
    assert not [text for text in everything if PASSWORD in text or "made-by-the-operator" in text]
    page = Page(files["timeline.html"])
    assert MARKUP in page.text
    assert "img" not in page.tags

    stuck = evidence_of(project, "fails")
    assert re.search(r"! event   Warning FailedScheduling(?s:.*)verdict: regressed \(Unsch", stuck["timeline.txt"])
    assert re.search(r"\(no node\)\s+stuck\s", Page(stuck["timeline.html"]).text)
    attached = [json.loads(file.read_text())["attachments"] for file in project.path.glob("allure/*-result.json")]
    assert [[item["type"] for item in items if "timeline" in item["name"]] for items in attached] == [
        ["text/plain", "text/html"]
    ] * 2

    project.run("--scenario=passes", *reports)
    assert not list(project.path.glob("evidence/passes-*"))


@pytest.mark.slow
def test_a_long_wait_shows_the_operators_error_and_the_status_once(project):
    project.write(
        "conftest.py",
        """
        from pytest_opregress.backends.embedded.backend import EmbeddedBackend, Timing
        EmbeddedBackend.timing = lambda *_: Timing(first_progress=0, progress_every=0.2)
        """,
    )
    status = {
        "phase": "Stuck",
        "conditions": [{"type": "Ready", "status": "False", "message": f"no db://u:{PASSWORD}@h"}],
    }
    backwards = json.dumps({"status": status})[::-1]  # The scenario itself must not give the password away.
    script = f"""
call('PATCH', '/apis/example.test/v1/namespaces/default/widgets/w', json.loads('{backwards}'[::-1]))
while True: print(time.time(), 'error: no license'); time.sleep(0.1)
"""
    project.scenario(
        "slow",
        apply(widget_crd(), widget("w"), *scripted(script)),
        expect(log="no license", of="deploy/op"),
        {"run": ["sleep", "2"]},
        expect(pods="deploy/made") | {"timeout": "2s"},
        images=SCRIPTED,
    )
    printed = project.run().errlines
    for wait in ("sleep to finish", "deployment/made"):
        (line,) = [line for line in printed if wait in line]
        assert "widget/w has phase Stuck, Ready=False (no db://u:[hidden]@h)" in line
        assert re.search(r"deployment/op logged: \S+ error: no license", line)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scenario-evidence-all"], "needs --scenario-evidence=DIR or --alluredir=DIR"),
        (["--scenario-pause", "--audit-operator=."], "an audit goes on to the next shape at once"),
    ],
)
def test_an_option_that_could_do_nothing_is_refused(project, options, message):
    outcome = project.run(*options)
    assert (outcome.ret, message in outcome.text) == (4, True)


def test_the_debug_log_has_the_plugins_steps_and_only_the_tests_own_requests(operator_cluster, caplog):
    caplog.set_level(logging.DEBUG)
    operator_cluster.apply(pod("a"))
    operator_cluster.expect_pods("all")
    client.CoreV1Api(operator_cluster.api_client).list_namespaced_service("default")
    assert "step: expect pods all" in caplog.text
    assert re.search(r"waited \S+ for .*pods all.*: pass", caplog.text)
    assert re.findall(r'"[A-Z]+ (/\S*) HTTP', caplog.text) == ["/api/v1/namespaces/default/services"]


@pytest.mark.slow
def test_an_audit_can_be_followed_and_has_a_timeline_for_a_shape_that_passes(project):
    project.write("operator.yaml", deployment("op"))
    options = ["--scenario-follow", "--scenario-evidence=evidence", "--scenario-evidence-all"]
    outcome = project.run("--audit-operator=operator.yaml", "-k", "plain-install", *options)
    for text in (outcome.text, evidence_of(project, "plain-install")["timeline.txt"]):
        assert re.search(r"the test: create deployment/op(?s:.*)pod/op-.* is Ready", text)
    assert "not real: every node's kubelet, the containers of deployment/op" in outcome.text


def test_a_timeline_does_not_change_the_verdict_of_an_apply_that_is_sent_as_yaml(project):
    script = """
headers = {'Authorization': 'Bearer ' + TOKEN, 'Content-Type': 'application/apply-patch+yaml'}
while True:
    server = http.client.HTTPSConnection(SERVER['server'].removeprefix('https://'), context=TLS)
    body = '{kind: ConfigMap, apiVersion: v1, metadata: {name: a}}'
    server.request('PATCH', CONFIG_MAPS + '/a?fieldManager=op', body, headers)
    server.getresponse()
    time.sleep(0.05)
"""
    project.scenario("loops", apply(*scripted(script)), expect(object="cm/a"), images=SCRIPTED, timeout="6s")
    outcome = project.run("--scenario-evidence=evidence")
    assert outcome.results["loops", "default"]["cause"] == "Looping", outcome.text
    assert evidence_of(project, "loops")["timeline.txt"].count("deployment/op: patch configmap/a") >= 10
