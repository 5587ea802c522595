"""What sandboxes need from the host, and what they leave on it."""

import signal
import subprocess
import sys

import psutil
import pytest
from builders import apply, expect, pod
from project import FIXTURES, eventually, still_running

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("sandbox"), pytest.mark.own_planes]
STUBBORN = ["sh", "-c", "trap '' TERM INT; setsid sleep 601 & sleep 602"]
IMAGES = {"example.test/app": {"files": {"/chart": str(FIXTURES / "chart")}, "entrypoint": STUBBORN}}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.exhaustive
def test_nothing_outlives_pytest(project, number):
    project.scenario("long", apply(pod("op")), expect(object="cm/never"), images=IMAGES, timeout=600)
    run = project.start()

    def family_once_up():
        family = psutil.Process(run.pid).children(recursive=True)
        return family if [process.name() for process in still_running(family)].count("sleep") == 2 else None

    family = eventually(family_once_up)
    run.send_signal(number)
    assert run.wait(60) != 0
    assert eventually(lambda: not still_running(family))


def test_forbidden_namespaces_are_an_error_with_the_remedy(project):
    """The limit is set within a user namespace of the test's own, so the host's stays as it is."""
    project.scenario("a", apply(pod("op")), expect(pods="all"), images=IMAGES)
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
    command = ["unshare", "--user", "--map-root-user", "sh", "-c", forbid, "sh", sys.executable, "-m", "pytest"]
    output = subprocess.run(command, cwd=project.path, capture_output=True, text=True).stdout
    assert "a sandbox needs user namespaces, which are forbidden here" in output
    assert "sysctl kernel.apparmor_restrict_unprivileged_userns=0" in output
