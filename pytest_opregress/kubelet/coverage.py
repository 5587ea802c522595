"""What the pods on simulated nodes asked for and did not get, so that a result can say so."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.kube.objects import (
    Object,
    annotations_of,
    container_statuses,
    containers_of,
    dig,
    maps,
    security_setting,
    uid_of,
    workload_title_of,
)
from pytest_opregress.kube.pod_rules import PROBES, memory_limit_of
from pytest_opregress.kubelet.environment import is_token_mount
from pytest_opregress.kubelet.runtime import PROJECTED_VOLUMES, Runtime, runtime_for
from pytest_opregress.results.result import Note, NoteKind

MOST_NAMED = 3
_IMAGE = "image"
_SANDBOX_VOLUMES = {"name", *PROJECTED_VOLUMES, "emptyDir", "persistentVolumeClaim", "ephemeral"}


class Coverage:
    """Records each pod when it appears, since many are gone by the end of the test. The test's `Cluster` holds it."""

    def __init__(self, runtimes: Sequence[Runtime], images: ImagePlan) -> None:
        self._runtimes, self._images = runtimes, images
        self._lock = threading.Lock()
        self._seen: set[str] = set()
        self.started_images: frozenset[str] = frozenset()  # the images whose program has started
        self._gaps: dict[str, set[str]] = defaultdict(set)  # for each unexercised feature, the workloads using it
        self._finished_at_once: set[str] = set()

    def observe(self, pod: Object) -> None:
        started = [
            item for item in container_statuses(pod) if not dig(item, "state", "waiting") or item.get("lastState")
        ]
        self.started_images |= {status["image"] for status in started if self._has_program(status)}
        with self._lock:
            if dig(pod, "status", "phase") == "Succeeded" and not any(map(self._has_program, containers_of(pod))):
                self._finished_at_once.add(workload_title_of(pod))
            if uid_of(pod) not in self._seen:
                self._seen.add(uid_of(pod))
                for gap in self._gaps_of(pod):
                    self._gaps[gap].add(workload_title_of(pod))

    def notes(self) -> list[Note]:
        """Gaps that affect the same workloads are reported in one note."""
        by_workloads: dict[tuple[str, ...], list[str]] = defaultdict(list)
        with self._lock:
            for gap, workloads in sorted(self._gaps.items()):
                by_workloads[tuple(sorted(workloads))].append(gap)
            finished = sorted(self._finished_at_once)
        notes = [
            Note(
                NoteKind.NOT_EXERCISED,
                f"the {in_words(gaps)} of {in_words(workloads, MOST_NAMED)}",
                without_program=workloads if _IMAGE in gaps else (),
            )
            for workloads, gaps in by_workloads.items()
        ]
        if finished:
            notes.append(Note(NoteKind.INFO, f"having no program, {in_words(finished, MOST_NAMED)} succeeded at once"))
        return notes

    def _gaps_of(self, pod: Object) -> Iterator[str]:
        if not all(map(self._has_program, maps(pod, "spec", "containers"))):
            yield _IMAGE
        if not all(map(self._has_program, maps(pod, "spec", "initContainers"))):
            yield "init containers"
        yield from _node_dependent_settings(pod)
        for container in containers_of(pod):
            if any(rule["action"] != "Restart" for rule in maps(container, "restartPolicyRules")):
                yield "restart of all containers"
            if any(dig(variable, "valueFrom", "fileKeyRef") for variable in maps(container, "env")):
                yield "variables from files"
            if self._has_program(container) and self._is_image_user_unknown(pod, container):
                yield "image's user"
            if self._has_program(container) and self._images.spec_of(container["image"]).is_sandboxed:
                yield from _settings_ignored_by_sandbox(pod, container)
                continue
            if container.get("lifecycle"):
                yield "lifecycle hooks"
            if self._has_program(container) and memory_limit_of(pod, container):
                yield "memory limit"
            if any(container.get(probe) for probe in PROBES):
                yield "probes"
            if container.get("command") or container.get("args"):
                yield "arguments"
            if not all(map(is_token_mount, maps(container, "volumeMounts"))):
                yield "mounts"

    def _is_image_user_unknown(self, pod: Object, container: Object) -> bool:
        spec = self._images.spec_of(container["image"])
        is_left_to_the_image = security_setting(pod, container, "runAsUser") is None
        is_known = spec.is_real or spec.user
        return bool(security_setting(pod, container, "runAsNonRoot")) and is_left_to_the_image and not is_known

    def _has_program(self, container: Object) -> bool:
        return runtime_for(container, self._runtimes) is not None


def _node_dependent_settings(pod: Object) -> Iterator[str]:
    """The settings that a real kubelet accepts or refuses depending on its machine's files, kernel and runtime."""
    spec = pod["spec"]
    for container in containers_of(pod):
        annotated = annotations_of(pod).get(f"container.apparmor.security.beta.kubernetes.io/{container['name']}")
        armor = dig(security_setting(pod, container, "appArmorProfile"), "type") or annotated
        if armor and armor.lower() != "unconfined":
            yield "AppArmor profile"
        if dig(security_setting(pod, container, "seccompProfile"), "type") == "Localhost":
            yield "Localhost seccomp profile"
        if any(mount.get("recursiveReadOnly") == "Enabled" for mount in maps(container, "volumeMounts")):
            yield "recursiveReadOnly"
    if spec.get("runtimeClassName"):
        yield "runtime class"
    if spec.get("hostUsers") is False:
        yield "user namespace"
    if dig(spec, "securityContext", "supplementalGroupsPolicy") == "Strict":
        yield "supplementalGroupsPolicy"


def _settings_ignored_by_sandbox(pod: Object, container: Object) -> Iterator[str]:
    mounted = {mount["name"] for mount in maps(container, "volumeMounts")}
    for volume in maps(pod, "spec", "volumes"):
        if volume["name"] in mounted:
            yield from (f"{kind} volumes" for kind in volume.keys() - _SANDBOX_VOLUMES)
            if dig(volume, "emptyDir", "medium") == "Memory" and memory_limit_of(pod, container):
                yield "limit on memory-backed files"
    if any(pod["spec"].get(key) for key in ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace")):
        yield "shared namespaces"
    if dig(container, "securityContext", "privileged") or dig(container, "securityContext", "capabilities", "add"):
        yield "privileges"
    if set(dig(container, "resources", "limits") or ()) - {"memory"}:
        yield "limits other than memory"
    if dig(container, "lifecycle", "stopSignal"):
        yield "stopSignal"
    if dig(pod, "spec", "securityContext", "fsGroup") is not None:
        yield "fsGroup"
    if dig(pod, "spec", "securityContext", "sysctls"):
        yield "sysctls"
    if pod["spec"].get("dnsConfig") or pod["spec"].get("dnsPolicy") in ("Default", "None"):
        yield "DNS settings"


def in_words(items: Sequence[str], most: int | None = None) -> str:
    if most and len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]
