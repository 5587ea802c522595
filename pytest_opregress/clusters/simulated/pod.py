"""One pod on a simulated node. It refuses what a kubelet refuses."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pytest_opregress.checks.placement import selection_obstacles, taint_obstacles
from pytest_opregress.checks.references import required_references
from pytest_opregress.clusters.images import ImagePlan
from pytest_opregress.clusters.simulated.container import Container
from pytest_opregress.clusters.simulated.environment import container_environment, host_environment
from pytest_opregress.clusters.simulated.nodes import timestamp
from pytest_opregress.kube.api import Api, ApiError
from pytest_opregress.kube.objects import Object, condition, dig, is_true, maps, name_of, namespace_of, uid_of
from pytest_opregress.kube.resources import EVENTS, NODES, SERVICE_ACCOUNTS, Resource
from pytest_opregress.scenario.topology import PlannedNode
from pytest_opregress.scenario.variables import KUBECONFIG
from pytest_opregress.tools.folders import RunFolder
from pytest_opregress.tools.process import Process, find_executable

TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
LONGEST_GRACE = 3


@dataclass(frozen=True)
class Host:
    """What the pods of one test share."""

    api: Api
    folder: RunFolder
    images: ImagePlan
    runs_commands: bool
    lookup: Callable[[Resource, str, str], Object | None]


class SimulatedPod:
    def __init__(self, pod: Object, node: PlannedNode, host: Host, address: str) -> None:
        self.pod, self._node, self._host, self._address = pod, node, host, address
        self._start_time = timestamp()
        self._is_admitted = False
        self._refusal: Object | None = None
        self._reported: set[str] = set()
        self._kill_at: float | None = None
        policy = pod["spec"].get("restartPolicy", "Always")
        self._init = [
            self._container(spec, spec.get("restartPolicy") or ("Never" if policy == "Never" else "OnFailure"))
            for spec in maps(pod, "spec", "initContainers")
        ]
        self._main = [self._container(spec, policy) for spec in maps(pod, "spec", "containers")]
        self.containers = self._init + self._main
        self.phase = "Pending"
        self.is_blocked = False

    def _container(self, spec: Object, policy: str) -> Container:
        has_command = self._host.runs_commands and self._host.images.spec_of(spec["image"]).run
        return Container(spec, policy, partial(self._launch, spec) if has_command else None)

    @property
    def is_live(self) -> bool:
        """Whether a process of it runs, or is about to."""
        if self.phase in ("Succeeded", "Failed"):
            return False
        commands = [container for container in self.containers if container.has_command and container.exit_code is None]
        return any(container.has_started or not self.is_blocked for container in commands)

    def advance(self) -> Object:
        """Do what is due, and return the pod's status."""
        if not self._is_admitted:
            self._refusal, self._is_admitted = self._admit(), True
        if self._refusal:
            self.phase = "Failed"
            return {"phase": "Failed", "startTime": self._start_time, **self._refusal}
        is_initialized = self.phase != "Pending"
        if self.phase in ("Pending", "Running"):
            self.is_blocked = False
            is_initialized = self._has_volumes() and self._run_containers()
            self.phase = self._next_phase(is_initialized)
        return self._status(is_initialized)

    def wind_down(self) -> bool:
        """SIGTERM, then SIGKILL after the grace period. True once nothing runs."""
        running = [c.process for c in self.containers if c.process and c.process.exit_code() is None]
        if self._kill_at is None:
            grace = dig(self.pod, "metadata", "deletionGracePeriodSeconds") or 0
            self._kill_at = time.monotonic() + min(grace, LONGEST_GRACE)
            for process in running:
                process.terminate()
        return not running or time.monotonic() > self._kill_at

    def kill(self) -> None:
        for container in self.containers:
            container.kill()

    def _admit(self) -> Object | None:
        spec = self.pod["spec"]
        reason = why = None
        if dig(spec, "os", "name") not in (None, self._node.group.os):
            reason, why = "PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS"
        elif not condition(self.pod, "PodScheduled"):  # the scheduler has not vouched for it
            node = self._host.api.get(NODES, None, self._node.name) or {}
            if any(selection_obstacles(spec, node)):
                reason, why = (
                    "NodeAffinity",
                    "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector",
                )
            elif any(o.taint and o.taint.effect == "NoExecute" for o in taint_obstacles(spec, node)):
                reason, why = (
                    "TaintToleration",
                    "Predicate TaintToleration failed: node(s) had untolerated taint(s)",
                )
        if reason and why:
            self._report(reason, why)
            return {"reason": reason, "message": f"Pod was rejected: {why}"}
        return None

    def _faults(self, container: str | None) -> list[str]:
        references = [item for item in required_references(self.pod) if item.container == container]
        return list(filter(None, (reference.fault(self._look_up) for reference in references)))

    def _look_up(self, resource: Resource, name: str) -> Object | None:
        return self._host.lookup(resource, namespace_of(self.pod), name)

    def _has_volumes(self) -> bool:
        faults = [] if any(container.has_started for container in self.containers) else self._faults(None)
        for fault in faults:
            self._report("FailedMount", f"MountVolume.SetUp failed: {fault}")
        self.is_blocked = bool(faults)
        return not faults

    def _run_containers(self) -> bool:
        """False while the init containers are at work."""
        for index, container in enumerate(self._init):
            self._run(container)
            is_sidecar = container.spec.get("restartPolicy") == "Always"
            if not (container.has_started if is_sidecar else container.exit_code == 0):
                for later in self.containers[index + 1 :]:
                    later.hold("PodInitializing")
                return False
        for container in self._main:
            self._run(container)
        return True

    def _run(self, container: Container) -> None:
        if not container.has_started:
            image = container.spec["image"]
            obstacle = None
            if not self._host.images.spec_of(image).supports(self._node.group.os, self._node.arch):
                platform = f"{self._node.group.os}/{self._node.arch}"
                obstacle = (
                    "ErrImagePull",
                    f'failed to pull image "{image}": no match for platform in manifest ({platform})',
                )
            elif faults := self._faults(container.spec["name"]):
                obstacle = "CreateContainerConfigError", faults[0]
            if obstacle:
                container.hold(*obstacle)
                self._report("Failed", "Error: {}: {}".format(*obstacle))
                self.is_blocked = True
                return
        container.advance()

    def _next_phase(self, is_initialized: bool) -> str:
        codes = [container.exit_code for container in self._main]
        if any(container.exit_code for container in self._init):
            return "Failed"
        if None not in codes:
            for container in self._init:
                if container.process:
                    container.process.kill()
            return "Failed" if any(codes) else "Succeeded"
        return "Running" if is_initialized and all(container.has_started for container in self._main) else "Pending"

    def _status(self, is_initialized: bool) -> Object:
        sidecars = [container for container in self._init if container.spec.get("restartPolicy") == "Always"]
        are_ready = self.phase == "Running" and all(container.is_ready for container in self._main + sidecars)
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

    def _launch(self, container: Object) -> Process:
        host = self._host
        title = f"{name_of(self.pod)}-{container['name']}"
        kubeconfig = host.folder.write(
            f"{uid_of(self.pod)}-{container['name']}.kubeconfig",
            host.api.endpoint.with_token(self._token(container)).kubeconfig(namespace_of(self.pod)),
        )
        program, *arguments = (
            word.replace(KUBECONFIG, str(kubeconfig)) for word in host.images.spec_of(container["image"]).run or ()
        )
        pod = self.pod | {"status": self._addresses()}
        env = host_environment() | container_environment(pod, container, self._look_up, self._node.capacity)
        env |= {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": os.fspath(host.folder.path / "kubectl-cache")}
        command = [find_executable(program, host.images.folder), *arguments]
        return Process(command, host.folder, title, env=env, cwd=host.images.folder)

    def _token(self, container: Object) -> str | None:
        if not any(mount["mountPath"].rstrip("/") == TOKEN_PATH for mount in maps(container, "volumeMounts")):
            return None
        bound_to = {"apiVersion": "v1", "kind": "Pod", "name": name_of(self.pod), "uid": uid_of(self.pod)}
        path = SERVICE_ACCOUNTS.path(namespace_of(self.pod), self.pod["spec"]["serviceAccountName"], "token")
        answer = self._host.api.json("POST", path, {"spec": {"boundObjectRef": bound_to, "expirationSeconds": 86400}})
        return str(answer["status"]["token"])

    def _report(self, reason: str, message: str) -> None:
        if message in self._reported:
            return
        self._reported.add(message)
        place = {"namespace": namespace_of(self.pod)}
        event = {
            "metadata": {"generateName": f"{name_of(self.pod)[:200]}-", **place},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "name": name_of(self.pod),
                "uid": uid_of(self.pod),
                **place,
            },
            "source": {"component": "kubelet", "host": self._node.name},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
        }
        try:
            self._host.api.create(EVENTS, event)
        except ApiError:
            self._reported.discard(message)  # perhaps rate-limited; try again with the next look
