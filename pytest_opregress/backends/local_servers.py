"""etcd, the API server, the controller manager and the scheduler, as local processes."""

import json
import platform
import re
import secrets
import socket
import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from pytest_opregress.backends.audit_log import ADMINISTRATOR
from pytest_opregress.backends.etcd import ETCD_SOCKET, MOST_WRITES_AT_ONCE, DefaultRoles, Etcd
from pytest_opregress.backends.interface import AdmissionRefused, PlaneSpec
from pytest_opregress.cluster.addresses import GATEWAY, POD_NETWORK
from pytest_opregress.cluster.admission import Admission
from pytest_opregress.cluster.admission_hooks import CONTROLLERS_USER
from pytest_opregress.cluster.features import FeatureRefused
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api, Endpoint
from pytest_opregress.kube.errors import ApiError, Unreachable
from pytest_opregress.kube.resources import api_root
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import AdoptedProcess, ParkedProcess, Process
from pytest_opregress.processes.threads import in_background, wait_until
from pytest_opregress.programs.cache import Programs
from pytest_opregress.programs.versions import Version
from pytest_opregress.text import last_lines

BOOT_SECONDS = 120
DISK_MEGABYTES = 200  # etcd sets aside two 64 MB files
API_SERVER, CONTROLLER_MANAGER, SCHEDULER = "kube-apiserver", "kube-controller-manager", "kube-scheduler"
_OWN_NAMES = ("kubernetes", "kubernetes.default", "kubernetes.default.svc")
_BLAMES_ADMISSION = re.compile(r"admission[- ]plugin|initialize admission|plugin config", re.IGNORECASE)
_BLAMES_FEATURES = {
    "featureGates": r'(unrecognized feature gate|cannot set feature gate|\w+ is enabled, but depends on)[^\n"]*',
    "apis": r"unknown api groups [\w.,]+|group version \S+ that has not been registered",
}
REQUESTS_PER_SECOND = 2000
SERVICE_NETWORK = "127.96.0.0/16"  # so that calls to a Service stay on loopback
OWN_SERVICE_ADDRESS = "127.96.0.1"


class PortTaken(HarnessError):
    pass


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class LocalServers:
    """The processes of one control plane. The embedded plane holds them, and kind tries admission on them."""

    def __init__(self, folder: RunFolder, programs: Programs, spec: PlaneSpec, extra_flags: Mapping[str, str]) -> None:
        self._folder, self._programs, self._version, self._admission = folder, programs, spec.version, spec.admission
        self._features = spec.features
        platforms = spec.platform.server_flags(spec.version, can_call_hooks=True)
        self._feature_flags = spec.features.server_flags(platforms)
        self._extra_flags = {**extra_flags, **self._feature_flags}
        self.etcd = Etcd(folder.path)
        self._gate_flags = _flags(spec.features.gate_flags)
        self.processes: dict[str, Process | AdoptedProcess] = {}
        self._death: str | None = None
        self._lock = threading.RLock()
        self._stopping = threading.Event()
        self._port = 0
        self._system_token = secrets.token_hex(24)

    def start_api_server(self) -> Endpoint:
        """Returns once the server is healthy. Raises AdmissionRefused if the scenario's settings stop it."""
        self._folder.require_space(DISK_MEGABYTES)
        self._start("etcd", etcd_flags())
        token = self._write_credentials()
        for name, text in self._admission.files(str(self._folder.path / "admission")).items():
            self._folder.write(f"admission/{name}", text)
        # A failed first dial costs the API server a second.
        wait_until(self._is_etcd_listening, BOOT_SECONDS, longest_pause=0.01)
        roles = DefaultRoles(self._programs.cache, self._programs.path(API_SERVER, self._version), self._feature_flags)
        had_roles = roles.put_into(self.etcd)
        retrying = Retrying(retry=retry_if_exception_type(PortTaken), stop=stop_after_attempt(3), reraise=True)
        endpoint = retrying(self._serve, token)
        if not had_roles:
            roles.take_from(self.etcd)
        self._folder.write("system.kubeconfig", replace(endpoint, token=self._system_token).kubeconfig())
        in_background("monitor", self._monitor)
        return endpoint

    def adopt(self, parked: Mapping[str, ParkedProcess]) -> None:
        """Take over the processes that an earlier run parked. Raises HarnessError if one of them has stopped."""
        adopted = {name: AdoptedProcess(process) for name, process in parked.items()}
        self.processes.update(adopted)
        self.check()
        if frozen := [name for name, process in adopted.items() if process.is_frozen()]:
            raise HarnessError(f"{frozen[0]} has been stopped by a signal")
        in_background("monitor", self._monitor)

    def park(self) -> dict[str, ParkedProcess]:
        self._stopping.set()
        with self._lock:
            processes, self.processes = self.processes, {}
        return {name: process.park() for name, process in processes.items()}

    def start_controllers(self) -> None:
        self._folder.write("scheduler.json", scheduler_config(self._folder.path, self._version, free_port()))
        self.restart_controller_manager()
        self._start(SCHEDULER, scheduler_flags(self._folder.path, self._version) + self._gate_flags)

    def restart_controller_manager(self) -> None:
        with self._lock:
            if running := self.processes.pop(CONTROLLER_MANAGER, None):
                running.kill()
                running.discard_output()
            self._start(
                CONTROLLER_MANAGER, controller_manager_flags(self._folder.path, self._version) + self._gate_flags
            )

    def check(self) -> None:
        with self._lock:
            for name, process in self.processes.items():
                if not self._death and (code := process.exit_code()) is not None:
                    self._death = f"{name} died (exit code {code}). Its log ends:\n{last_lines(process.output(), 20)}"
        if self._death:
            self._folder.require_space(16)
            raise HarnessError(self._death)

    def log(self) -> str:
        return self.processes[API_SERVER].output() if API_SERVER in self.processes else ""

    def detach(self) -> list[Process]:
        self._stopping.set()
        return [process for process in self.processes.values() if isinstance(process, Process)]

    def stop(self) -> None:
        self._stopping.set()
        with self._lock:
            self._death = self._death or "the control plane has been stopped"
            for process in self.processes.values():
                process.release()
            for process in self.processes.values():
                process.kill()

    def _start(self, name: str, arguments: list[str]) -> None:
        env = {"GOGC": "400", "GOMEMLIMIT": "2GiB"}
        if name == "etcd" and platform.machine() in ("aarch64", "arm64"):
            env["ETCD_UNSUPPORTED_ARCH"] = "arm64"
        if name == API_SERVER:
            # A webhook call that would leave loopback goes to this proxy, which is the server itself, and so fails.
            env |= {"HTTPS_PROXY": f"http://127.0.0.1:{self._port}", "NO_PROXY": f".svc,{POD_NETWORK}"}
        with self._lock:
            self.processes[name] = Process(
                [self._programs.path(name, self._version), *arguments], self._folder, name, env=env
            )

    def _write_credentials(self) -> str:
        import trustme  # trustme is slow to import, and a plane that is reused may do without it.

        authority = trustme.CA()
        names = (*_OWN_NAMES, f"kubernetes.default.svc.{self._features.dns_domain}", GATEWAY)
        server = authority.issue_cert("127.0.0.1", "localhost", OWN_SERVICE_ADDRESS, *names)
        token = secrets.token_hex(24)
        self._folder.write("ca.crt", authority.cert_pem.bytes())
        self._folder.write("server.crt", server.cert_chain_pems[0].bytes())
        self._folder.write("server.key", server.private_key_pem.bytes())
        proxy_authority = trustme.CA()  # An aggregated API trusts whoever has a certificate from this one.
        proxy = proxy_authority.issue_cert("front-proxy", common_name="front-proxy")
        self._folder.write("proxy-ca.crt", proxy_authority.cert_pem.bytes())
        self._folder.write("proxy.pem", proxy.private_key_and_cert_chain_pem.bytes())
        # Operators look for a client CA. Its key is thrown away, so no certificate is a user's credential.
        self._folder.write("client-ca.crt", trustme.CA().cert_pem.bytes())
        self._folder.write("accounts.key", trustme.CA().private_key_pem.bytes())
        users = {token: ADMINISTRATOR, self._system_token: CONTROLLERS_USER}
        self._folder.write(
            "tokens.csv", "".join(f"{key},{name},{name},system:masters\n" for key, name in users.items())
        )
        return token

    def _serve(self, token: str) -> Endpoint:
        self._port = free_port()
        endpoint = Endpoint(f"https://127.0.0.1:{self._port}", self._folder.path / "ca.crt", token)
        self._start(API_SERVER, api_server_flags(self._folder.path, self._port, self._admission, self._extra_flags))
        with closing(Api(endpoint)) as api:
            if not wait_until(lambda: self._is_healthy(api), BOOT_SECONDS, longest_pause=0.03):
                raise HarnessError(
                    f"{API_SERVER} was not healthy after {BOOT_SECONDS}s: the machine may be overloaded. "
                    f"Its log ends:\n{last_lines(self.log(), 20)}"
                )
            actual = api.json("GET", "/version")["gitVersion"]
            unserved = [name for name in self._features.apis if not api.json_if_there("GET", api_root(name))]
        if not actual.startswith(f"v1.{self._version.minor}."):
            raise HarnessError(
                f"this test needs Kubernetes {self._version}, but {API_SERVER} is {actual}: "
                "put that version in OPREGRESS_BIN_DIR, or unset the variable"
            )
        if unserved:
            raise FeatureRefused("apis", self._version, f"does not serve {unserved[0]}, or only with a feature gate")
        return endpoint

    def _is_etcd_listening(self) -> bool:
        self.check()
        return self.etcd.is_listening()

    def _is_healthy(self, api: Api) -> bool:
        if any(process.exit_code() is not None for process in self.processes.values()):
            self._explain_exit()
            self.check()
        try:
            api.send_once("GET", "/healthz")
        except (ApiError, Unreachable):
            return False
        return True

    def _explain_exit(self) -> None:
        log = self.log()
        errors = [line for line in log.splitlines() if re.match(r"[EF]\d{4} |Error: |error: |panic: ", line)]
        if "address already in use" in log:
            self.processes.pop(API_SERVER).kill()
            raise PortTaken(
                f"{API_SERVER} found its port taken three times (last {self._port}): "
                "stop the program that is taking loopback ports, and run again"
            )
        for key, pattern in _BLAMES_FEATURES.items():
            if found := re.search(pattern, "\n".join(errors)):
                raise FeatureRefused(key, self._version, f"refuses it: {found[0]}")
        blame = [line for line in errors if _BLAMES_ADMISSION.search(line) or re.search(r" admission\.go:\d+\]", line)]
        if blame and self._admission.is_users_own:
            message = re.sub(r'^[EF]\d{4} [^\]]*\] ("command failed" err=)?', "", blame[-1])
            raise AdmissionRefused(re.sub(r'^"(.*)"$', r"\1", message).replace('\\"', '"'), log)

    def _monitor(self) -> None:
        """End the API server when any of the programs dies, since without etcd it would hang instead of failing."""
        while not self._stopping.wait(0.2):
            try:
                self.check()
            except HarnessError:
                self.processes[API_SERVER].release()
                return


def _flags(values: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


def etcd_flags() -> list[str]:
    """The paths of etcd's sockets are relative to the folder that etcd runs in."""
    client, peer = f"unix://{ETCD_SOCKET}", "unix://peer:0"
    return _flags(
        {
            "data-dir": "etcd",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
            # A lone member still waits out an election before it serves.
            "heartbeat-interval": 10,
            "election-timeout": 50,
            "snapshot-count": 5000,
            "max-txn-ops": MOST_WRITES_AT_ONCE,
            "logger": "zap",
            "log-level": "warn",
        }
    )


def api_server_flags(folder: Path, port: int, admission: Admission, extra: Mapping[str, str]) -> list[str]:
    tainting = "TaintNodesByCondition"  # This plugin would taint each new node as not ready for a moment.
    disabled = {} if tainting in admission.plugins else {"disable-admission-plugins": tainting}
    return _flags(
        {
            "etcd-servers": f"unix://{folder}/{ETCD_SOCKET}",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": SERVICE_NETWORK,
            "cert-dir": folder,
            "tls-cert-file": folder / "server.crt",
            "tls-private-key-file": folder / "server.key",
            "kubelet-certificate-authority": folder / "ca.crt",
            "kubelet-client-certificate": folder / "server.crt",
            "kubelet-client-key": folder / "server.key",
            "kubelet-preferred-address-types": "Hostname",
            "client-ca-file": folder / "client-ca.crt",
            "proxy-client-cert-file": folder / "proxy.pem",
            "proxy-client-key-file": folder / "proxy.pem",
            "requestheader-client-ca-file": folder / "proxy-ca.crt",
            "requestheader-allowed-names": "front-proxy",
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            "service-account-key-file": folder / "accounts.key",
            "service-account-signing-key-file": folder / "accounts.key",
            "service-account-issuer": "https://kubernetes.default.svc",
            "token-auth-file": folder / "tokens.csv",
            "anonymous-auth": "false",
            "authorization-mode": "RBAC",
            "allow-privileged": "true",
            "profiling": "false",
            # Without a cache every read is current, and a new CRD serves at once.
            "watch-cache": "false",
            "enable-priority-and-fairness": "false",
            "max-requests-inflight": 0,
            "max-mutating-requests-inflight": 0,
            "delete-collection-workers": 4,
            # Deleted keys slow every read until they are compacted away.
            "etcd-compaction-interval": "15s",
            **disabled,
            **admission.flags(str(folder / "admission")),
            **extra,
        }
    )


def _no_listeners(version: Version) -> dict[str, object]:
    # Up to 1.22 these programs also serve plain HTTP, on every interface.
    return {"secure-port": 0, **({"port": 0} if version.minor <= 22 else {})}


def controller_manager_flags(folder: Path, version: Version) -> list[str]:
    return _flags(
        {
            "kubeconfig": folder / "system.kubeconfig",
            "leader-elect": "false",
            "kube-api-qps": REQUESTS_PER_SECOND,
            "kube-api-burst": REQUESTS_PER_SECOND,
            "root-ca-file": folder / "ca.crt",
            "service-account-private-key-file": folder / "accounts.key",
            "flex-volume-plugin-dir": folder / "volume-plugins",
            # Simulated nodes say so when they fail, and are spared the heartbeats.
            "node-monitor-grace-period": "8760h",
            # A node that is down gets its NoExecute taint within a second, however many others are.
            "node-monitor-period": "1s",
            "node-eviction-rate": 100000,
            "secondary-node-eviction-rate": 100000,
            "large-cluster-size-threshold": 0,
            # A claim that is seen just before its volume is tried again only after this, by default 15 s.
            "pvclaimbinder-sync-period": "1s",
            "controllers": "*,-ttl",
            **_no_listeners(version),
        }
    )


def scheduler_flags(folder: Path, version: Version) -> list[str]:
    return _flags({"config": folder / "scheduler.json", **_no_listeners(version)})


def scheduler_config(folder: Path, version: Version, spare_port: int) -> str:
    api_version = "v1" if version.minor >= 25 else "v1beta2"
    connection = {"qps": REQUESTS_PER_SECOND, "burst": REQUESTS_PER_SECOND}
    config = {
        "apiVersion": f"kubescheduler.config.k8s.io/{api_version}",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(folder / "system.kubeconfig"), **connection},
        "leaderElection": {"leaderElect": False},
        "podMaxBackoffSeconds": 1,
    }
    if version.minor <= 22:
        config["apiVersion"] = "kubescheduler.config.k8s.io/v1beta1"
        # This file overrides --port=0 and cannot turn the plain listeners off, so they are kept on loopback.
        config["healthzBindAddress"] = config["metricsBindAddress"] = f"127.0.0.1:{spare_port}"
    return json.dumps(config)
