"""Kubernetes' pure rules about a pod: what a controller makes, what it needs, and what a kubelet objects to."""

import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    containers_of,
    dig,
    labels_of,
    maps,
    name_of,
    namespace_of,
    pod_template,
    security_setting,
    uid_of,
)
from pytest_opregress.kube.resources import CONFIG_MAPS, SECRETS, Resource
from pytest_opregress.kube.volumes import claim_templates
from pytest_opregress.programs.versions import DEFAULT

# Each sysctl has the minor version from which it is safe, given a kernel that is recent enough.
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
Lookup = Callable[[Resource, str], Object | None]


def kubelet_minor(node: Object) -> int:
    """A Node that a test wrote by itself may name no version."""
    found = re.match(r"v1\.(\d+)", dig(node, "status", "nodeInfo", "kubeletVersion") or "")
    return int(found[1]) if found else DEFAULT.minor


def sysctl_fault(pod: Object, os: str, minor: int) -> str | None:
    """Why a kubelet refuses the pod's sysctls, if it allows no unsafe ones, which is the default."""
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
    user = (image_user or "").partition(":")[0]
    why = _windows_root(pod, container, user) if os == "windows" else _linux_root(pod, container, user)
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


@dataclass(frozen=True)
class Reference:
    resource: Resource
    name: str
    keys: tuple[str, ...]
    container: str | None  # None for a volume, which holds up every container
    volume: str = ""

    def fault(self, lookup: Lookup) -> str | None:
        """What is missing, in the kubelet's words."""
        found = lookup(self.resource, self.name)
        if found is None:
            return f'{self.resource.kind.lower()} "{self.name}" not found'
        present = {*(found.get("data") or {}), *(found.get("binaryData") or {})}
        for key in self.keys:
            if key in present:
                continue
            if self.container is not None:
                where = f"{dig(found, 'metadata', 'namespace')}/{self.name}"
                return f"couldn't find key {key} in {self.resource.kind} {where}"
            if self.resource is SECRETS:
                return f"references non-existent secret key: {key}"
            return f"configmap references non-existent config key: {key}"
        return None


def required_references(pod: Object) -> Iterator[Reference]:
    containers = containers_of(pod)
    mounted = {mount.get("name") for container in containers for mount in maps(container, "volumeMounts")}
    for volume in maps(pod, "spec", "volumes"):
        if volume.get("name") in mounted:
            for source in (volume, *maps(volume, "projected", "sources")):
                yield from _required(source, "secret", "configMap", None, volume["name"])
    for container in containers:
        for source in maps(container, "envFrom"):
            yield from _required(source, "secretRef", "configMapRef", container.get("name"))
        for variable in maps(container, "env"):
            yield from _required(variable.get("valueFrom"), "secretKeyRef", "configMapKeyRef", container.get("name"))


def _required(
    source: Object | None, secret: str, config_map: str, container: str | None, volume: str = ""
) -> Iterator[Reference]:
    for resource, field in ((SECRETS, secret), (CONFIG_MAPS, config_map)):
        named = dig(source, field)
        if isinstance(named, dict) and not named.get("optional"):
            keys = tuple(str(item["key"]) for item in (named, *maps(named, "items")) if "key" in item)
            if name := named.get("secretName") or named.get("name"):
                yield Reference(resource, str(name), keys, container, volume)


def next_pod(controller: Object) -> Object:
    """The pod that a controller would make next: its template, plus the additions that the server could refuse."""
    pod = copy.deepcopy(pod_template(controller) or {})
    pod["metadata"] = {
        "generateName": f"{name_of(controller)[:50]}-",
        "namespace": namespace_of(controller),
        "labels": labels_of(pod),
        "annotations": annotations_of(pod),
    }
    if controller["kind"] == "StatefulSet":
        _add_identity(pod, controller)
    return pod | {"apiVersion": "v1", "kind": "Pod"}


def _add_identity(pod: Object, stateful_set: Object) -> None:
    first = f"{name_of(stateful_set)}-0"
    pod["spec"] |= {"hostname": first, "subdomain": dig(stateful_set, "spec", "serviceName")}
    pod["metadata"]["labels"] |= {
        "statefulset.kubernetes.io/pod-name": first,
        "controller-revision-hash": dig(stateful_set, "status", "updateRevision") or "",
    }
    for claim in claim_templates(stateful_set):
        volumes = [item for item in maps(pod, "spec", "volumes") if item["name"] != name_of(claim)]
        claimed = {"name": name_of(claim), "persistentVolumeClaim": {"claimName": f"{name_of(claim)}-{first}"}}
        pod["spec"]["volumes"] = [*volumes, claimed]


def restart_policy_of(pod: Object, container: Object) -> str:
    policy: str = pod["spec"].get("restartPolicy", "Always")
    if container in maps(pod, "spec", "initContainers") and policy == "Always":
        policy = "OnFailure"
    return container.get("restartPolicy") or policy


def is_restarted(container: Object, policy: str, exit_code: int) -> bool:
    """The container's own rules, which it can have from 1.35, come before its policy."""
    for rule in maps(container, "restartPolicyRules"):
        codes = rule.get("exitCodes") or {}
        if rule["action"] == "Restart" and (exit_code in codes.get("values", ())) == (codes.get("operator") == "In"):
            return True
    return policy == "Always" or (policy == "OnFailure" and exit_code != 0)


def memory_limit_of(pod: Object, container: Object) -> str | None:
    """A container with no limit of its own is held to its pod's."""
    limit: str | None = dig(container, "resources", "limits", "memory")
    return limit or dig(pod, "spec", "resources", "limits", "memory")
