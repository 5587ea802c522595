"""F: the time that the bare Kubernetes programs take from nothing to the first bound pod.

They run with their own defaults, but for what they need in order to run at all on loopback.
"""

import time
from contextlib import ExitStack, suppress

import trustme

from pytest_opregress.backends.local_servers import free_port
from pytest_opregress.errors import HarnessError
from pytest_opregress.kube.api import Api, Endpoint
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import NODES, PODS
from pytest_opregress.processes.folders import RunFolder
from pytest_opregress.processes.process import Process
from pytest_opregress.processes.threads import wait_until
from pytest_opregress.programs.cache import Programs

ETCD = "--unsafe-no-fsync --listen-client-urls=unix://client:0 --advertise-client-urls=unix://client:0"
ETCD += " --listen-peer-urls=unix://peer:0 --initial-advertise-peer-urls=unix://peer:0"
ETCD += " --initial-cluster=default=unix://peer:0"
API_SERVER = """--etcd-servers=unix://{folder}/client:0 --secure-port={port} --bind-address=127.0.0.1
    --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=127.96.0.0/16
    --tls-cert-file=pair.pem --tls-private-key-file=pair.pem --token-auth-file=tokens --authorization-mode=RBAC
    --service-account-key-file=key.pem --service-account-signing-key-file=key.pem --service-account-issuer=https://a
    --disable-admission-plugins=TaintNodesByCondition"""
CLIENT = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=2000 --kube-api-burst=2000"
READY = [{"type": "Ready", "status": "True"}]
NODE = {"metadata": {"name": "a"}, "status": {"capacity": {"pods": "1"}, "conditions": READY}}
POD = {"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}


def first_bound_pod() -> float:
    with ExitStack() as stack:
        folder, port, authority = RunFolder(), free_port(), trustme.CA()
        stack.callback(folder.remove)
        folder.write("pair.pem", authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes())
        folder.write("key.pem", authority.private_key_pem.bytes())
        folder.write("tokens", f"{(token := folder.path.name)},admin,admin,system:masters\n")
        endpoint = Endpoint(f"https://127.0.0.1:{port}", folder.write("ca.pem", authority.cert_pem.bytes()), token)
        folder.write("kubeconfig", endpoint.kubeconfig())
        api = Api(endpoint)

        def start(program: str, flags: str) -> None:
            stack.callback(Process([Programs().path(program), *flags.split()], folder, program, env={}).kill)

        def insist(method: str, path: str, body: Object | None = None, until: bytes = b"") -> None:
            def succeeds() -> bool:
                with suppress(HarnessError):
                    return until in api.send_once(method, path, body).data
                return False

            if not wait_until(succeeds, 60, longest_pause=0.03):
                raise HarnessError(f"{method} {path} never succeeded")

        started = time.monotonic()
        start("etcd", ETCD)
        wait_until((folder.path / "client:0").exists, 60, longest_pause=0.01)
        start("kube-apiserver", API_SERVER.format(folder=folder.path, port=port))
        insist("GET", "/readyz")
        start("kube-controller-manager", f"{CLIENT} --flex-volume-plugin-dir=plugins")
        start("kube-scheduler", CLIENT)
        insist("POST", NODES.path(), NODE)
        insist("POST", PODS.path("default"), POD)
        insist("GET", PODS.path("default", "a"), until=b'"nodeName"')
        return time.monotonic() - started
