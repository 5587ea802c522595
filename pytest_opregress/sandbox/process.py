"""One run of a container in its sandbox, and the requests of its probes."""

import http.client
import re
import signal
import socket
import ssl
import struct
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil

from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.objects import Object, maps, name_of
from pytest_opregress.kube.pod_rules import probe_port
from pytest_opregress.processes.commands import Command
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Process
from pytest_opregress.sandbox.network import REMEDY, PodNetwork
from pytest_opregress.text import clip, one_line

ENTER = [sys.executable, "-IS", str(Path(__file__).with_name("enter.py"))]
# A probe's own timeout is usually one second, which a busy machine would exceed by itself.
SHORTEST_TIMEOUT = 5
MOST_STARTUP_CPU = 8
# A real runtime fails in the same way on these errors, which are faults of the manifest or the image.
_START_ERRORS = re.compile(r"bwrap: (execvp |Can't chdir|Can't (mkdir|create file at) .*: (Not a|Is a) directory)")
_SERVING = b"\x08\x01"  # a HealthCheckResponse whose status is SERVING


class SandboxedProcess(Process):
    """An `Isolated` process. Its `Container` holds it."""

    def __init__(
        self, start: Command, folder: RunFolder, pod: Object, container: Object, network: PodNetwork, stop_signal: str
    ) -> None:
        super().__init__([*ENTER, "start", *start], folder, f"{name_of(pod)}-{container['name']}", env={})
        self._container, self._network, self._address = container, network, pod["status"]["podIP"]
        signal_name = f"SIG{stop_signal.upper().removeprefix('SIG')}"
        self._stop_signal = signal.Signals.__members__.get(signal_name, signal.SIGTERM)

    def terminate(self) -> None:
        """Signal the program itself, since bubblewrap would die of the signal instead of passing it on."""
        if program := self._find_program():
            with suppress(psutil.Error):
                program.send_signal(self._stop_signal)
        else:
            super().terminate()

    def start_error(self) -> str | None:
        output = self.output()
        if self.exit_code() != 1 or not output.startswith("bwrap: "):
            return None
        reason = one_line(output.removeprefix("bwrap: "))
        if _START_ERRORS.match(output):
            return reason
        is_forbidden = "not permitted" in reason or "Permission denied" in reason
        remedy = REMEDY if is_forbidden else "A real image needs Linux 5.11 or later."
        raise HarnessError(f"cannot make the sandbox of {self.name}: {reason}\n{remedy}")

    def is_starved(self) -> bool:
        if not (program := self._find_program()):
            return True
        try:
            family = [program, *program.children(recursive=True)]
            threads = [psutil.Process(thread.id) for member in family for thread in member.threads()]
            is_runnable = any(item.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP) for item in threads)
            times = (member.cpu_times() for member in family)
            return is_runnable and sum(spent.user + spent.system for spent in times) < MOST_STARTUP_CPU
        except psutil.Error:
            return True

    def probe(self, probe: Object) -> str | None:
        timeout = max(probe.get("timeoutSeconds", 1), SHORTEST_TIMEOUT)
        if "exec" in probe:
            return self._execute(probe["exec"].get("command") or [""], timeout)
        kind = next(kind for kind in ("httpGet", "grpc", "tcpSocket") if kind in probe)
        action = probe[kind]
        port = probe_port(self._container, action)
        authority = f"{self._address}:{port}"
        try:
            with self._network.connect(self._address, port, timeout) as connection:
                request = {"httpGet": http_get, "grpc": grpc_health}.get(kind)
                return request(connection, action, authority) if request else None
        except OSError as error:
            return f"dial tcp {authority}: {(error.strerror or str(error)).lower()}"

    def _execute(self, command: list[str], timeout: float) -> str | None:
        if not (program := self._find_program()):
            return "the container is not running"
        words = [*ENTER, "exec", str(self._network.pid), str(program.pid), *command]
        try:
            done = subprocess.run(
                words,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=timeout,
                env={},
            )
        except subprocess.TimeoutExpired:
            return f"command timed out after {timeout}s"
        return clip(one_line(done.stdout.decode(errors="replace")), 500) if done.returncode else None

    def _find_program(self) -> psutil.Process | None:
        """The container's first process, or None until bubblewrap has set up the sandbox and executed the command."""
        with suppress(psutil.Error, ValueError):
            (bwrap,) = psutil.Process(self.pid).children()
            (program,) = bwrap.children()
            return program if program.cmdline() != bwrap.cmdline() else None
        return None


def http_get(connection: socket.socket, action: Object, authority: str) -> str | None:
    if action.get("scheme") == "HTTPS":
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # A kubelet checks no certificate either.
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        connection = unverified.wrap_socket(connection)
    headers = {"User-Agent": "kube-probe/1", "Accept": "*/*", "Connection": "close"}
    headers |= {header["name"].title(): header["value"] for header in maps(action, "httpHeaders")}
    with closing(http.client.HTTPConnection(authority)) as client:
        client.sock = connection
        try:
            client.request("GET", "/" + action.get("path", "").removeprefix("/"), headers=headers)
            status = client.getresponse().status
        except (http.client.HTTPException, ValueError) as error:
            return f"no HTTP answer: {error!r}"
    return None if 200 <= status < 400 else f"HTTP probe failed with statuscode: {status}"


def grpc_health(connection: socket.socket, action: Object, authority: str) -> str | None:
    from h2 import events, exceptions
    from h2.connection import H2Connection

    service = (action.get("service") or "").encode()
    request = b"\x0a" + bytes([len(service)]) + service if service else b""  # A name has at most 63 bytes.
    client, answer = H2Connection(), b""
    client.initiate_connection()
    target = {":method": "POST", ":scheme": "http", ":path": "/grpc.health.v1.Health/Check", ":authority": authority}
    client.send_headers(1, [*target.items(), ("content-type", "application/grpc"), ("te", "trailers")])
    client.send_data(1, struct.pack(">BI", 0, len(request)) + request, end_stream=True)
    try:
        connection.sendall(client.data_to_send())
        while received := connection.recv(65536):
            for event in client.receive_data(received):
                if isinstance(event, events.DataReceived):
                    answer += event.data
                elif isinstance(event, events.StreamEnded | events.StreamReset):
                    return None if answer[5:] == _SERVING else "service unhealthy (it did not answer SERVING)"
            connection.sendall(client.data_to_send())
    except exceptions.H2Error as error:
        return f"no gRPC answer: {error!r}"
    return "no gRPC answer"
