"""An engine that cannot see the run's temporary folder, as with Colima and Docker-in-Docker."""

import sys

import pytest
from builders import apply, deployment, expect, pod
from parity import BUILD, IMAGE

pytestmark = pytest.mark.exhaustive

SINGLE = {"nodes": [{"name": "only", "role": "control-plane", "taints": []}]}
# The engine is outside this mount namespace, so it sees only the folder that the new file system covers.
HIDING_TMPDIR = [
    "unshare",
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    'mount -t tmpfs none "$TMPDIR" && exec "$@"',
    "sh",
]
ASKS_FOR_SECRETS = """
import http.client, os, signal, ssl
account = "/var/run/secrets/kubernetes.io/serviceaccount"
context = ssl.create_default_context(cafile=f"{account}/ca.crt")
server = http.client.HTTPSConnection(os.environ["KUBERNETES_SERVICE_HOST"], context=context)
server.request("GET", "/api/v1/secrets", headers={"Authorization": "Bearer " + open(f"{account}/token").read()})
server.getresponse()
signal.pause()
"""


@pytest.fixture
def run(project, backend_options):
    command = [*HIDING_TMPDIR, sys.executable, "-m", "pytest", *backend_options]
    return lambda: project.pytester.run(*command, timeout=900)


def test_admission_settings_reach_the_server_and_its_audit_log_comes_back(project, run):
    keys = {"cluster": {**SINGLE, "podSecurity": "baseline"}, "images": {IMAGE: {"build": str(BUILD)}}}
    symptom = {"cause": "Rejected", "text": "violates PodSecurity"}
    privileged = pod("a", image=IMAGE, hostNetwork=True)
    project.scenario("admission", apply(privileged), variants={"a": {"symptom": symptom}}, **keys)
    operator = deployment("a", image=IMAGE, container={"command": ["python", "-c", ASKS_FOR_SECRETS]})
    waits = [expect(pods="deploy/a"), {**expect(object="configmap/never"), "timeout": 15}]
    project.scenario("audit", apply(operator), *waits, **keys)
    outcome = run()
    outcome.assert_outcomes(passed=1, failed=1)
    outcome.stdout.fnmatch_lines(["*list secrets, as system:serviceaccount:default:default: 403*"])


def test_a_profile_whose_hooks_are_out_of_reach_says_so(project, run):
    project.scenario("a", expect(object="namespace/default"), cluster={**SINGLE, "profile": "openshift-4"})
    outcome = run()
    outcome.assert_outcomes(errors=1)
    outcome.stdout.fnmatch_lines(["*openshift-4 on kind needs an engine on this machine*"])
