"""A small, real operator: for each custom resource that it watches, it creates operands from asset files.

Usage: asset_operator.py BUILD_FOLDER

The folder's operator.yaml names the resource and the assets. The program knows nothing of any bug:
a build is buggy when its assets are wrong or missing.
"""

import base64
import json
import logging
import os
import signal
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import urlsplit

import yaml

Object = dict[str, Any]
ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
RESYNC_SECONDS = 5
log = logging.getLogger("operator")


class ApiError(Exception):
    pass


class Api:
    """Signs in as its pod's ServiceAccount: through KUBECONFIG if that is set, else as in any cluster."""

    def __init__(self) -> None:
        if kubeconfig := os.environ.get("KUBECONFIG"):
            config = yaml.safe_load(Path(kubeconfig).read_text())
            cluster = config["clusters"][0]["cluster"]
            self.host = urlsplit(cluster["server"]).netloc
            self.token = config["users"][0]["user"]["token"]
            authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        else:
            self.host = "{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format_map(os.environ)
            self.token = (ACCOUNT / "token").read_text()
            authority = (ACCOUNT / "ca.crt").read_text()
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.tls.load_verify_locations(cadata=authority)

    def request(self, method: str, path: str, body: Object | None = None) -> tuple[int, bytes]:
        """The status and the first line of the answer, which for a watch is its first change."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        with closing(HTTPSConnection(self.host, context=self.tls, timeout=30)) as connection:
            connection.request(method, path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            answer = response.readline()
        if response.status >= 400 and response.status != 409:
            raise ApiError(f"{method} {path}: {answer.decode()}")
        return response.status, answer

    def read(self, path: str) -> Object:
        answer: Object = json.loads(self.request("GET", path)[1])
        return answer

    def create(self, obj: Object, namespace: str) -> bool:
        """False if it is already there."""
        root = "apis" if "/" in obj["apiVersion"] else "api"
        path = f"/{root}/{obj['apiVersion']}/namespaces/{namespace}/{obj['kind'].lower()}s"
        return self.request("POST", path, obj)[0] != 409


class Operator:
    def __init__(self, build: Path) -> None:
        self.build, self.api = build, Api()
        self.config = yaml.safe_load((build / "operator.yaml").read_text())
        self.namespace = os.environ["POD_NAMESPACE"]

    def run(self) -> None:
        path = self.config["watch"]
        log.info("%s is watching %s", self.config["name"], path)
        while True:
            try:
                found = self.api.read(path)
                for resource in found["items"]:
                    self.sync_and_recover(resource)
                since = found["metadata"]["resourceVersion"]
                self.api.request("GET", f"{path}?watch=1&resourceVersion={since}&timeoutSeconds={RESYNC_SECONDS}")
            except (ApiError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
                log.warning("will try again: %s", error)
                time.sleep(0.5)

    def sync_and_recover(self, resource: Object) -> None:
        """Like OpenShift's controller library, it reports a panic in a sync and carries on."""
        try:
            self.sync(resource)
        except (ApiError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError):
            raise
        except Exception as error:
            log.exception("Observed a panic: %s", error)
            pod = {"kind": "Pod", "name": os.environ["HOSTNAME"], "namespace": self.namespace}
            event = {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {"generateName": "panic-"},
                "involvedObject": pod,
            }
            reason = f"{self.config['name'].title()}Panic"
            self.api.create(
                event | {"type": "Warning", "reason": reason, "message": f"Panic observed: {error}"},
                self.namespace,
            )

    def sync(self, resource: Object) -> None:
        metadata = resource["metadata"]
        owner = {key: resource[key] for key in ("apiVersion", "kind")} | {key: metadata[key] for key in ("name", "uid")}
        for operand in self.operands(metadata["name"]):
            operand["metadata"]["ownerReferences"] = [owner]
            if self.api.create(operand, self.namespace):
                log.info("created %s %s", operand["kind"], operand["metadata"]["name"])

    def operands(self, name: str) -> Iterator[Object]:
        for asset in self.config["assets"]:
            template = Template((self.build / asset["file"]).read_text())
            nodes = self.api.read("/api/v1/nodes")["items"] if asset.get("perNode") else [{}]
            for node in nodes:
                hostname = node.get("metadata", {}).get("labels", {}).get("kubernetes.io/hostname")
                yield yaml.safe_load(template.substitute(name=name, node=hostname, image=os.environ["OPERAND_IMAGE"]))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    Operator(Path(sys.argv[1])).run()
