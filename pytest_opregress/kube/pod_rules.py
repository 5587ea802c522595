"""What a kubelet objects to in a pod's own spec, in its words. `minor` is that of the kubelet's version."""

import re
from typing import Any

from pytest_opregress.kube.objects import Object, dig, maps, name_of, namespace_of, security_setting, uid_of
from pytest_opregress.programs.versions import DEFAULT

# Each with the release from which it is safe, given a kernel that is recent enough.
_SAFE_SYSCTLS = {
    "kernel.shm_rmid_forced": 0,
    **{f"net.ipv4.{name}": 0 for name in ("ip_local_port_range", "tcp_syncookies", "ping_group_range")},
    "net.ipv4.ip_unprivileged_port_start": 22,
    "net.ipv4.ip_local_reserved_ports": 27,
    **{f"net.ipv4.tcp_{name}": 29 for name in ("keepalive_time", "keepalive_intvl", "keepalive_probes", "fin_timeout")},
    **{f"net.ipv4.tcp_{name}": 32 for name in ("rmem", "wmem")},
    **{f"net.ipv4.tcp_{name}": 37 for name in ("slow_start_after_idle", "notsent_lowat")},
}
_WINDOWS_ROOT = "containeradministrator"
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
LONGEST_HOSTNAME = 63
LONGEST_FQDN = 64


def kubelet_minor(node: Object) -> int:
    """A Node that a test wrote by itself may name no version."""
    found = re.match(r"v1\.(\d+)", dig(node, "status", "nodeInfo", "kubeletVersion") or "")
    return int(found[1]) if found else DEFAULT.minor


def sysctl_fault(pod: Object, os: str, minor: int) -> str | None:
    """For a kubelet that allows no unsafe ones, which is the default."""
    for sysctl in maps(pod, "spec", "securityContext", "sysctls"):
        name = sysctl["name"]
        if re.match(r"[^.]*/", name):
            name = name.translate(str.maketrans("./", "/."))
        if name not in _SAFE_SYSCTLS or minor < _SAFE_SYSCTLS[name] or (os != "linux" and minor >= 27):
            return f'forbidden sysctl: "{name}" not {"allowlisted" if minor >= 23 else "whitelisted"}'
        # From 1.29 the API server refuses these first.
        namespace, shared = ("net", "hostNetwork") if name.startswith("net.") else ("ipc", "hostIPC")
        if pod["spec"].get(shared):
            return f'forbidden sysctl: "{name}" not allowed with host {namespace} enabled'
    return None


def root_fault(pod: Object, container: Object, image_user: str | None, os: str) -> str | None:
    """How the container breaks its `runAsNonRoot`. Nothing is said of an image whose user is not known."""
    if not security_setting(pod, container, "runAsNonRoot"):
        return None
    why = (_windows_root if os == "windows" else _linux_root)(pod, container, (image_user or "").partition(":")[0])
    return why and f'{why} (pod: "{name_of(pod)}_{namespace_of(pod)}({uid_of(pod)})", container: {container["name"]})'


def _linux_root(pod: Object, container: Object, image_user: str) -> str | None:
    if (own := security_setting(pod, container, "runAsUser")) is not None:
        return None if own else "container's runAsUser breaks non-root policy"
    if image_user.isdecimal():
        return None if int(image_user) else "container has runAsNonRoot and image will run as root"
    if image_user:
        return (
            f"container has runAsNonRoot and image has non-numeric user ({image_user}), cannot verify user is non-root"
        )
    return None


def _windows_root(pod: Object, container: Object, image_user: str) -> str | None:
    path = ("securityContext", "windowsOptions", "runAsUserName")
    own = dig(container, *path) or dig(pod, "spec", *path)
    if (user := own or image_user).lower() != _WINDOWS_ROOT:
        return None
    field = "runAsUserName" if own else "runAsUser"
    return f"container's {field} ({user}) which will be regarded as root identity and will break non-root policy"


def hostname_of(pod: Object) -> str:
    return str(pod["spec"].get("hostname") or name_of(pod))[:LONGEST_HOSTNAME].rstrip("-.")


def hostname_fault(pod: Object, cluster_domain: str) -> str | None:
    spec = pod["spec"]
    if not (spec.get("setHostnameAsFQDN") and spec.get("subdomain")) or spec.get("hostNetwork"):
        return None
    name = f"{hostname_of(pod)}.{spec['subdomain']}.{namespace_of(pod)}.svc.{cluster_domain}"
    if len(name) <= LONGEST_FQDN:
        return None
    return (
        f"failed to construct FQDN from pod hostname and cluster domain, FQDN {name} is too long "
        f"({LONGEST_FQDN} characters is the max, {len(name)} characters requested)"
    )


def unknown_probe_ports(container: Object) -> dict[str, str]:
    """Each probe that names a port which its own container lacks, such as `readinessProbe`, with that name.

    A kubelet throws away the result of such a probe, so it neither succeeds nor fails.
    """
    names = {port.get("name") for port in maps(container, "ports")}
    return {
        probe: port
        for probe in PROBES
        for action in ("httpGet", "tcpSocket")
        if isinstance(port := dig(container, probe, action, "port"), str) and port not in names
    }


def probe_port(container: Object, action: Object) -> Any:
    """The number of the port that a probe's action names. A name that the container lacks stays as it is."""
    ports = {port.get("name"): port["containerPort"] for port in maps(container, "ports")}
    return ports.get(action["port"], action["port"])
