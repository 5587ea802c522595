"""One pod on a simulated node. It refuses what a kubelet refuses."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from pytest_opregress.cluster.images import ImagePlan
from pytest_opregress.cluster.topology import PlannedNode
from pytest_opregress.kube.api import STRATEGIC_PATCH, Api
from pytest_opregress.kube.errors import ApiError, Conflict, NotFound
from pytest_opregress.kube.image_names import image_name_fault
from pytest_opregress.kube.objects import (
    Object,
    containers_of,
    dig,
    is_sidecar,
    is_true,
    maps,
    name_of,
    namespace_of,
    timestamp,
    uid_of,
    workload_title_of,
)
from pytest_opregress.kube.pod_rules import (
    Lookup,
    hostname_fault,
    kubelet_minor,
    required_references,
    restart_policy_of,
    root_fault,
)
from pytest_opregress.kube.resources import CLAIMS, EVENTS, NODES, PODS, VOLUMES, Resource
from pytest_opregress.kube.volumes import claim_name, is_within_reach
from pytest_opregress.kubelet.admission import PREEMPTED, BoundPod, NodeAdmission, PodRejection
from pytest_opregress.kubelet.container import DEFAULT_GRACE, Container
from pytest_opregress.kubelet.environment import (
    VARIABLE,
    declared_environment,
    expand,
    linked_services,
    service_variables,
)
from pytest_opregress.kubelet.runtime import Runtime, runtime_for

OutputListener = Callable[[Object, str, str], None]  # the pod, the container's name, and what it has printed


@dataclass(frozen=True)
class PodServices:
    """What the `Kubelet` gives to each of its pods."""

    api: Api
    images: ImagePlan
    runtimes: Sequence[Runtime]
    lookup: Callable[[Resource, str, str], Object | None]
    on_output: OutputListener
    dns_domain: str
    cut_short: set[str] = field(default_factory=set)  # the workloads that were killed before their grace period ended
    _admissions: dict[tuple[str, str], NodeAdmission] = field(default_factory=dict)

    def admission_to(self, node: PlannedNode) -> NodeAdmission:
        key = (node.name, node.group.os)  # A node that joins may take the name of one that left.
        if key not in self._admissions:
            self._admissions[key] = NodeAdmission(node.group.os, lambda: self.api.get(NODES, None, node.name))
        return self._admissions[key]


class SimulatedPod:
    """Takes one pod through its phases. The `Kubelet` holds it, and sends its status to the API server."""

    def __init__(self, pod: Object, node: PlannedNode, services: PodServices, address: str) -> None:
        self.pod, self._node, self._services, self._address = pod, node, services, address
        self._start_time = timestamp()
        self._reported: set[str] = set()
        self._kill_at, self._grace_seconds = math.inf, pod["spec"].get("terminationGracePeriodSeconds", DEFAULT_GRACE)
        self.containers = list(map(self._container, containers_of(pod)))
        self._init_count = len(maps(pod, "spec", "initContainers"))
        self.phase = "Pending"
        self.is_blocked = False
        runs_once = pod["spec"].get("restartPolicy", "Always") != "Always"
        ends_at_once = runs_once and not any(container.has_program for container in self.containers)
        self._bound, self._admission = BoundPod(lambda: self.pod, ends_at_once), services.admission_to(node)
        self._admission.arrive(self._bound)

    @property
    def _init(self) -> list[Container]:
        return self.containers[: self._init_count]

    @property
    def _main(self) -> list[Container]:
        return self.containers[self._init_count :]

    def _container(self, spec: Object) -> Container:
        policy = restart_policy_of(self.pod, spec)
        if (runtime := runtime_for(spec, self._services.runtimes)) is None:
            return Container(spec, policy, None)
        return Container(
            spec,
            policy,
            launch=lambda: runtime.start(self.pod | {"status": self._addresses()}, spec, self._node),
            on_output=lambda text: self._services.on_output(self.pod, spec["name"], text),
            grace_seconds=self._grace_seconds,
            on_cut_short=lambda: self._services.cut_short.add(workload_title_of(self.pod)),
        )

    @property
    def is_live(self) -> bool:
        """Whether one of the pod's programs is running, or is about to."""
        if self.phase in ("Succeeded", "Failed"):
            return False
        commands = [container for container in self.containers if container.has_program and container.exit_code is None]
        return any(container.has_started or not self.is_blocked for container in commands)

    @property
    def is_ready(self) -> bool:
        sidecars = [container for container in self._init if is_sidecar(container.spec)]
        return self.phase == "Running" and all(container.is_ready for container in self._main + sidecars)

    def advance(self) -> Object:
        """Do what is due, and return the pod's status."""
        if not self._bound.is_decided:
            self._admission.decide(self._bound)
        if self._bound.refusal and self.phase != "Succeeded":
            return self._refuse(self._bound.refusal)
        is_initialized = self.phase != "Pending"
        if self.phase in ("Pending", "Running"):
            self.is_blocked = False
            for runtime in self._services.runtimes:
                runtime.sync(self.pod)
            self._follow_new_images()
            is_initialized = self._is_set_up() and self._run_containers()
            self.phase = self._next_phase(is_initialized)
            if self.phase in ("Succeeded", "Failed"):
                self._admission.leave(self._bound)
        return self._status(is_initialized)

    def wind_down(self) -> bool:
        """Stop the programs of a pod that is being deleted. True once all have ended."""
        for runtime in self._services.runtimes:
            runtime.sync(self.pod)
        return self._stop_within(dig(self.pod, "metadata", "deletionGracePeriodSeconds") or 0)

    def _stop_within(self, grace: float) -> bool:
        """A later call can shorten the grace period, as a second deletion does."""
        now, have_ended = time.monotonic(), True
        self._kill_at = min(self._kill_at, now + grace)
        sidecars = [container for container in self._init if is_sidecar(container.spec)]
        # The sidecars are signalled last, one at a time, since the other containers may still need them.
        for container in (*(item for item in self.containers if item not in sidecars), *reversed(sidecars)):
            have_ended &= container.stop(now, self._kill_at, grace, is_its_turn=have_ended or container not in sidecars)
            self._report_hooks(container)
        return have_ended

    def kill(self) -> None:
        self._admission.leave(self._bound)
        for container in self.containers:
            container.kill()
        for runtime in self._services.runtimes:
            runtime.remove(self.pod)

    def _refuse(self, refusal: PodRejection) -> Object:
        self._report(refusal.reason, refusal.message)
        self.phase, self.is_blocked = "Failed", False
        for container in self.containers:
            container.evict()
        status = self._status(is_initialized=True) if refusal is PREEMPTED else {"startTime": self._start_time}
        return status | {"phase": "Failed", "reason": refusal.reason, "message": refusal.prefix + refusal.message}

    def _follow_new_images(self) -> None:
        """A container that could not start gets another chance when its pod is given another image."""
        self.containers = [
            container if container.has_started or container.spec["image"] == spec["image"] else self._container(spec)
            for container, spec in zip(self.containers, containers_of(self.pod), strict=True)
        ]

    def _look_up(self, resource: Resource, name: str) -> Object | None:
        return self._services.lookup(resource, namespace_of(self.pod), name)

    def _read_node(self) -> Object | None:
        return self._services.api.get(NODES, None, self._node.name)

    def _is_set_up(self) -> bool:
        """Whether containers may start: the preempted pods have left, and the volumes and the pod sandbox are ready."""
        if any(container.has_started for container in self.containers):
            return True
        if victims := [victim for victim in self._bound.victims if not victim.has_left]:
            for victim in victims:
                self._announce_preemption(victim.pod)
            self.is_blocked = True
            return False
        faults = list(reference_faults(self.pod, self._look_up))
        if self._bound.names_its_node:
            faults += claim_faults(self.pod, self._look_up, self._read_node)
        for fault in faults:
            self._report("FailedMount", fault)
        if not faults and (too_long := hostname_fault(self.pod, self._services.dns_domain)):
            faults.append(too_long)
            self._report("FailedCreatePodSandBox", f"Failed to create pod sandbox: {too_long}")
        self.is_blocked = bool(faults)
        return not faults

    def _announce_preemption(self, victim: Object) -> None:
        """The change also makes the `Kubelet` look at the victim, which then ends itself."""
        mark = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
        mark["message"] = "Pod was preempted by Kubelet to accommodate a critical pod."
        with suppress(NotFound, Conflict):
            send_status(self._services.api, victim, {"conditions": [mark]})

    def _run_containers(self) -> bool:
        """Advance the containers in order. Returns False while an init container holds up the rest."""
        if all(container.exit_code is not None for container in self._main):
            return True  # A sidecar that now ends must not be restarted.
        for index, container in enumerate(self._init):
            self._run(container)
            following = self.containers[index + 1 :]
            if is_sidecar(container.spec):
                is_done = container.is_up or any(later.has_started for later in following)
            else:
                is_done = container.exit_code == 0
            if not is_done:
                for later in following:
                    later.hold("PodInitializing")
                return False
        for container in self._main:
            self._run(container)
            if container.is_in_post_start:  # A kubelet starts the next container only after this hook.
                break
        return True

    def _run(self, container: Container) -> None:
        if not container.has_started and (obstacle := self._obstacle(container.spec)):
            container.hold(*obstacle)
            self._report("Failed", "Error: {}: {}".format(*obstacle))
            self.is_blocked = True
            return
        container.advance(time.monotonic())
        self._report_hooks(container)
        if container.void_probes and "running" in container.state:
            self._report_void_probes(container)
        if probes := container.probes:
            for complaint in probes.complaints:
                self._report("Unhealthy", complaint)
            if probes.killed_by:
                message = f"Container {container.spec['name']} failed {probes.killed_by} probe, will be restarted"
                self._report("Killing", message, kind="Normal")

    def _report_hooks(self, container: Container) -> None:
        for name, title in (("postStart", "PostStartHook"), ("preStop", "PreStopHook")):
            if (hook := container.hooks.get(name)) and hook.failure:
                self._report(f"Failed{title}", f"{title} failed: {hook.failure}")

    def _report_void_probes(self, container: Container) -> None:
        for probe, port in container.void_probes.items():
            if probe == "startupProbe" or container.is_up:
                what = f"{probe.removesuffix('Probe').title()} probe {self._probe_error_words}"
                self._report("Unhealthy", f'{what}: strconv.Atoi: parsing "{port}": invalid syntax')

    @cached_property
    def _probe_error_words(self) -> str:
        node = self._read_node()
        return "errored" if node and kubelet_minor(node) < 33 else "errored and resulted in unknown state"

    def _obstacle(self, container: Object) -> tuple[str, str] | None:
        """The reason and message of what keeps the container from starting."""
        runtime, name = runtime_for(container, self._services.runtimes), container["image"]
        if fault := image_name_fault(name):
            return "InvalidImageName", fault
        image = runtime.describe_image(container) if runtime else self._services.images.spec_of(name)
        if not image.supports(self._node.group.os, self._node.arch):
            platform = f"{self._node.group.os}/{self._node.arch}"
            return "ErrImagePull", f'failed to pull image "{name}": no match for platform in manifest ({platform})'
        fault = next(filter(None, self._configuration_faults(container, image.user)), None)
        return ("CreateContainerConfigError", fault) if fault else None

    def _configuration_faults(self, container: Object, image_user: str | None) -> Iterator[str | None]:
        for reference in required_references(self.pod):
            if reference.container == container["name"]:
                yield reference.fault(self._look_up)
        yield from sub_path_faults(container, lambda: self._environment(container))
        yield root_fault(self.pod, container, image_user, self._node.group.os)

    def _environment(self, container: Object) -> dict[str, str]:
        pod = self.pod | {"status": self._addresses()}
        services = service_variables(linked_services(self._services.api, pod))
        return declared_environment(pod, container, self._look_up, self._node.capacity, services)

    def _next_phase(self, is_initialized: bool) -> str:
        codes = [container.exit_code for container in self._main]
        if any(container.exit_code for container in self._init):
            return "Failed"
        if None not in codes:
            if not self._stop_within(self._grace_seconds):  # Only sidecars are left.
                return "Running"
            return "Failed" if any(codes) else "Succeeded"
        is_first_hook_running = any(item.is_in_post_start and item.runs == 1 for item in self._main)
        have_started = all(container.has_started for container in self._main) and not is_first_hook_running
        return "Running" if is_initialized and have_started else "Pending"

    def _status(self, is_initialized: bool) -> Object:
        are_ready = self.is_ready
        gates_pass = all(is_true(self.pod, gate["conditionType"]) for gate in maps(self.pod, "spec", "readinessGates"))
        conditions = {"Initialized": is_initialized or not self._init, "ContainersReady": are_ready}
        conditions |= {"Ready": are_ready and gates_pass, "PodScheduled": True}
        return {
            "phase": self.phase,
            "conditions": [{"type": name, "status": str(value)} for name, value in conditions.items()],
            "initContainerStatuses": [container.status() for container in self._init],
            "containerStatuses": [container.status() for container in self._main],
            "startTime": self._start_time,
            **self._addresses(),
        }

    def _addresses(self) -> Object:
        return {"hostIP": "127.0.0.1", "podIP": self._address, "podIPs": [{"ip": self._address}]}

    def _report(self, reason: str, message: str, kind: str = "Warning") -> None:
        if message in self._reported:
            return
        self._reported.add(message)
        name, namespace, uid = name_of(self.pod), namespace_of(self.pod), uid_of(self.pod)
        event = {
            "metadata": {"generateName": f"{name[:200]}-", "namespace": namespace},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "namespace": namespace},
            "source": {"component": "kubelet", "host": self._node.name},
            "type": kind,
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
        }
        try:
            self._services.api.create(EVENTS, event)
        except ApiError:
            self._reported.discard(message)  # A rate limit may have refused it, so the next sync tries again.


def send_status(api: Api, pod: Object, status: Object) -> None:
    """The patch carries the pod's uid, so that it cannot reach a later pod of the same name."""
    path = PODS.path(namespace_of(pod), name_of(pod), "status")
    body = {"metadata": {"uid": uid_of(pod)}, "status": status}
    api.send("PATCH", path, body, headers={"Content-Type": STRATEGIC_PATCH})


def reference_faults(pod: Object, lookup: Lookup) -> Iterator[str]:
    for reference in required_references(pod):
        if reference.volume and (fault := reference.fault(lookup)):
            yield f'MountVolume.SetUp failed for volume "{reference.volume}" : {fault}'


def claim_faults(pod: Object, lookup: Lookup, read_node: Callable[[], Object | None]) -> Iterator[str]:
    """Why claims cannot be mounted. Only a pod with a preset nodeName needs this, as the scheduler checks the rest."""
    used = {
        use["name"] for item in containers_of(pod) for use in maps(item, "volumeMounts") + maps(item, "volumeDevices")
    }
    for volume in maps(pod, "spec", "volumes"):
        name = claim_name(pod, volume)
        if not name or volume["name"] not in used:
            continue
        claim = lookup(CLAIMS, name)
        if claim is None or dig(claim, "status", "phase") != "Bound":
            missing = f'failed to fetch PVC from API server: persistentvolumeclaims "{name}" not found'
            yield (
                f"Unable to attach or mount volumes: unmounted volumes=[{volume['name']}], unattached volumes=[], "
                f"failed to process volumes=[{volume['name']}]: error processing PVC {namespace_of(pod)}/{name}: "
                + ("PVC is not bound" if claim else missing)
            )
        elif _is_elsewhere(lookup(VOLUMES, bound := claim["spec"]["volumeName"]), read_node):
            yield f'MountVolume.NodeAffinity check failed for volume "{bound}" : no matching NodeSelectorTerms'


def _is_elsewhere(volume: Object | None, read_node: Callable[[], Object | None]) -> bool:
    node = read_node() if dig(volume, "spec", "nodeAffinity", "required") else None
    return bool(volume and node and not is_within_reach(volume, node))


def sub_path_faults(container: Object, read_environment: Callable[[], Mapping[str, str]]) -> Iterator[str]:
    expressions = [mount["subPathExpr"] for mount in maps(container, "volumeMounts") if mount.get("subPathExpr")]
    env = read_environment() if expressions else {}
    for expression in expressions:
        names = {found[1] for found in VARIABLE.finditer(expression) if found[0] != "$$"}
        path = expand(expression, env)
        if missing := sorted(name for name in names if not env.get(name)):
            yield f"missing value for {', '.join(missing)}"
        elif path.startswith("/"):
            yield f"error SubPath `{path}` must not be an absolute path"
        elif ".." in path.split("/"):
            yield f"unable to provision SubPath `{path}`: must not contain '..'"
