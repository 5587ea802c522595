"""Joins a pod's namespaces, and executes a program in them.

Usage: enter.py start ROUTER_PID NETWORK BWRAP OPTIONS_FILE COMMAND...    a new container
       enter.py exec ROUTER_PID CONTAINER_PID COMMAND...                  a command in a running one

This file runs as a script under `python -I -S`, so it imports little, and only from the standard library.
"""

import ctypes
import os
import signal
import sys
import warnings  # noqa: F401 - execvpe imports it when the host's files are already out of sight

PR_SET_PDEATHSIG, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 1, 24, 38
LIBC = ctypes.CDLL(None, use_errno=True)


def join(*namespaces: str) -> None:
    for descriptor in [os.open(path, os.O_RDONLY) for path in namespaces]:
        if LIBC.setns(descriptor, 0):
            sys.exit(f"bwrap: cannot join the pod: {os.strerror(ctypes.get_errno())}")


def start(router: str, network: str, bwrap: str, options_file: str, *command: str) -> None:
    """The options come from a file, since they hold the container's environment and anyone can read a command line."""
    options = os.open(options_file, os.O_RDONLY)
    os.set_inheritable(options, True)
    join(f"/proc/{router}/ns/user", network)
    os.execv(bwrap, [bwrap, "--args", str(options), "--", *command])


def execute(router: str, container: str, *command: str) -> None:
    with open(f"/proc/{container}/environ", "rb") as file:
        env = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0") if entry)
    directory = os.open(f"/proc/{container}/cwd", os.O_RDONLY)
    namespaces = [f"/proc/{container}/ns/{name}" for name in ("net", "uts", "ipc", "pid", "mnt", "user")]
    join(f"/proc/{router}/ns/user", *namespaces)
    if child := os.fork():  # Only a child is in the container's process namespace.
        sys.exit(1 if os.waitpid(child, 0)[1] else 0)
    LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    LIBC.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for capability in range(64):  # With capabilities, the command could make the host's files writable.
        LIBC.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
    os.fchdir(directory)
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        sys.exit(f"exec {command[0]}: {error.strerror}")


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if sys.argv[1] == "start":
        start(*sys.argv[2:])
    else:
        execute(*sys.argv[2:])
