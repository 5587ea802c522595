"""The command lines and files of the control plane's programs."""

import json
from collections.abc import Mapping
from pathlib import Path

from pytest_opregress.cluster.admission import Admission
from pytest_opregress.programs.versions import Version

REQUESTS_PER_SECOND = 2000
SERVICE_NETWORK = "127.96.0.0/16"  # so that calls to a Service stay on loopback
OWN_SERVICE_ADDRESS = "127.96.0.1"
ETCD_SOCKET = "client:0"
_PLAIN_LISTENERS = ("healthzBindAddress", "metricsBindAddress")


def _flags(values: dict[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


def etcd() -> list[str]:
    """Its sockets are relative to the folder that it runs in."""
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
            "logger": "zap",
            "log-level": "warn",
        }
    )


def api_server(folder: Path, port: int, admission: Admission, extra: Mapping[str, str]) -> list[str]:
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
            "kubelet-preferred-address-types": "InternalIP",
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
            # It would taint each new node as not ready for a moment.
            **(
                {}
                if "TaintNodesByCondition" in admission.plugins
                else {"disable-admission-plugins": "TaintNodesByCondition"}
            ),
            **admission.flags(str(folder / "admission")),
            **extra,
        }
    )


def _no_listeners(version: Version) -> dict[str, object]:
    # Up to 1.22 these programs also serve plain HTTP, on every interface.
    return {"secure-port": 0, **({"port": 0} if version.minor <= 22 else {})}


def controller_manager(folder: Path, version: Version) -> list[str]:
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


def scheduler(folder: Path, version: Version) -> list[str]:
    return _flags({"config": folder / "scheduler.json", **_no_listeners(version)})


def scheduler_config(folder: Path, version: Version, spare_port: int) -> str:
    api_version = "v1" if version.minor >= 25 else "v1beta2" if version.minor >= 23 else "v1beta1"
    connection = {"qps": REQUESTS_PER_SECOND, "burst": REQUESTS_PER_SECOND}
    return json.dumps(
        {
            "apiVersion": f"kubescheduler.config.k8s.io/{api_version}",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(folder / "system.kubeconfig"), **connection},
            "leaderElection": {"leaderElect": False},
            "podMaxBackoffSeconds": 1,
            # Up to 1.22 the file overrides --port=0, and cannot turn these off; so keep them on loopback.
            **dict.fromkeys(_PLAIN_LISTENERS if version.minor <= 22 else (), f"127.0.0.1:{spare_port}"),
        }
    )
