"""Which of a pod's sysctls an SCC allows."""

from collections.abc import Iterator

from pytest_opregress.kube.objects import Object, maps
from pytest_opregress.platforms.openshift.scc.wording import forbidden

# OpenShift keeps a list of its own, which lags behind the kubelet's. The value is the first release that has the name.
_SAFE_SINCE = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 9,
    "net.ipv4.tcp_keepalive_time": 16,
    "net.ipv4.tcp_fin_timeout": 16,
    "net.ipv4.tcp_keepalive_intvl": 16,
    "net.ipv4.tcp_keepalive_probes": 16,
    "net.ipv4.ip_local_reserved_ports": 21,
    "net.ipv4.tcp_rmem": 21,
    "net.ipv4.tcp_wmem": 21,
}


def violations(pod: Object, scc: Object, release: int) -> Iterator[str]:
    for index, sysctl in enumerate(maps(pod, "spec", "securityContext", "sysctls")):
        name, path = sysctl.get("name", ""), f"pod.spec.securityContext.sysctls[{index}]"
        is_safe = name in _SAFE_SINCE and release >= _SAFE_SINCE[name]
        if any(covers(pattern, name) for pattern in scc.get("forbiddenSysctls") or []):
            yield forbidden(path, f'sysctl "{name}" is not allowed')
        elif not is_safe and not any(covers(pattern, name) for pattern in scc.get("allowedUnsafeSysctls") or []):
            yield forbidden(path, f'unsafe sysctl "{name}" is not allowed')


def covers(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern
