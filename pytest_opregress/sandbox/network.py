"""The plugin's access to the network of one test's sandboxed pods."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pytest_opregress.cluster.addresses import GATEWAY
from pytest_opregress.errors import HarnessError

FIRST_CLIENT_PORT = 61000
REMEDY = (
    "On Ubuntu, allow them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`; in Docker, add "
    "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`. "
    "Or give the image a `run` command, which needs no sandbox."
)
_ROUTER = Path(__file__).with_name("router.py")


def describe(error: OSError) -> str:
    return error.strerror.lower() if error.strerror else str(error)


class Block(NamedTuple):
    """The ports of one address to which a pod may not send."""

    target: str
    protocol: str
    first: int
    last: int


class SandboxUnavailable(HarnessError):
    """This machine does not let the user make namespaces."""


class PodNetwork:
    """The plugin's end of the `router` script. The test's `Sandbox` holds it."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise SandboxUnavailable(
                "a sandbox needs Linux: use --cluster-backend kind, or give the image a `run` command"
            )
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-IS", str(_ROUTER), GATEWAY, str(FIRST_CLIENT_PORT)]
            self._router = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )
        self.pid = self._router.pid
        if (answer := self._channel.recv(1024).decode()) != "ok":
            self.close()
            reason = answer.removeprefix("error ")
            raise SandboxUnavailable(f"a sandbox needs user namespaces, which are forbidden here ({reason}). {REMEDY}")

    def attach(self, address: str) -> str:
        """Make the network of the pod with this address. Returns the path by which to join it."""
        try:
            return self._ask(f"attach {address}")[0]
        except OSError as error:
            raise HarnessError(f"cannot make a pod's network ({error}): the kernel needs its veth module") from None

    def detach(self, address: str) -> None:
        with suppress(OSError):  # The whole network may have been closed.
            self._ask(f"detach {address}")

    def change_blocks(self, address: str, old: set[Block], new: set[Block]) -> None:
        """The new blocks come first, so that nothing slips through meanwhile."""
        try:
            for verb, blocks in (("block", new - old), ("unblock", old - new)):
                for block in blocks:
                    self._ask(" ".join(map(str, (verb, address, *block))))
        except OSError as error:
            raise HarnessError(f"cannot apply a NetworkPolicy ({error}): the kernel needs policy routing") from None

    def new_socket(self, kind: socket.SocketKind = socket.SOCK_STREAM) -> socket.socket:
        """A socket in the router's network namespace. It stays in that namespace although this process uses it."""
        (descriptor,) = self._ask(f"socket {kind.value}")[1]
        os.set_inheritable(descriptor, False)
        return socket.socket(fileno=descriptor)

    def connect(self, address: str, port: int, timeout: float | None) -> socket.socket:
        """Raises OSError, in the words of Kubernetes' own programs."""
        connection = self.new_socket()
        try:
            connection.settimeout(timeout)
            connection.connect((address, port))
        except OSError as error:
            connection.close()
            raise OSError(f"dial tcp {address}:{port}: {describe(error)}") from None
        return connection

    def close(self) -> None:
        self._router.kill()
        self._router.wait()
        with self._lock:
            self._channel.close()

    def _ask(self, request: str) -> tuple[str, list[int]]:
        with self._lock:
            self._channel.send(request.encode())
            answer, descriptors, _, _ = socket.recv_fds(self._channel, 1024, 1)
        status, _, text = answer.decode().partition(" ")
        if status != "ok":
            raise OSError(text or "the pods' network has gone")
        return text, descriptors
