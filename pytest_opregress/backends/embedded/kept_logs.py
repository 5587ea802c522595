"""A program that answers `kubectl logs` on a kept cluster, whose kubelets have gone with pytest."""

import json
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_opregress.backends.egress import EgressProxy
from pytest_opregress.backends.embedded.callbacks import CallbackServer
from pytest_opregress.errors import HarnessError
from pytest_opregress.kubelet.logs import FOLLOW_SECONDS, NoLog
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Logged, Process
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.text import last_lines

_READY = "serving the logs"
_INSTEAD = "use --scenario-pause in place of --keep-cluster"


def start(folder: RunFolder, port: int, logs: Mapping[str, Path]) -> Process:
    """Take over the kubelets' port. `logs` has a key of the form NAMESPACE/POD/CONTAINER for each program."""
    index = folder.write("kept-logs.json", json.dumps(logs, default=str))
    process = Process([sys.executable, "-m", __name__, str(index), str(port)], folder, "kept-logs", env=os.environ)
    wait_until(lambda: _READY in process.output() or process.exit_code() is not None, 60)
    if _READY not in process.output():
        process.kill()
        raise HarnessError(f"cannot serve its logs: {last_lines(process.output(), 1)}")
    return process


def _serve(index: Path, port: int) -> None:
    logs: dict[str, str] = json.loads(index.read_bytes())

    def open_log(namespace: str, pod: str, container: str, query: Mapping[str, str]) -> Iterator[bytes]:
        if not (file := logs.get(f"{namespace}/{pod}/{container}")):
            raise NoLog("this container had no process when pytest ended")
        if others := query.keys() - {"follow", "tailLines", "stream"}:
            raise NoLog(f"a kept cluster knows --follow and --tail, but not {min(others)}: {_INSTEAD}")
        return _chunks(Logged(Path(file)), query)

    CallbackServer(index.parent, port).open_log = open_log
    EgressProxy(index.parent, dead_end=f"the Services of a kept cluster ended with pytest: {_INSTEAD}")
    print(_READY, flush=True)
    signal.pause()


def _chunks(log: Logged, query: Mapping[str, str]) -> Iterator[bytes]:
    lines = log.new_output().encode().splitlines(keepends=True)
    yield b"".join(lines[max(0, len(lines) - int(query.get("tailLines", len(lines)))) :])
    while query.get("follow") == "true":
        time.sleep(FOLLOW_SECONDS)
        yield log.new_output().encode()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
