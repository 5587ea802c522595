"""How to reach an API server, and as whom."""

import base64
import json
from dataclasses import dataclass, field, replace
from pathlib import Path


@dataclass(frozen=True)
class Endpoint:
    url: str
    authority: Path
    token: str | None = field(default=None, repr=False)
    certificate: Path | None = None
    key: Path | None = None

    def with_token(self, token: str | None) -> "Endpoint":
        return replace(self, token=token, certificate=None, key=None)

    def kubeconfig(self, namespace: str = "default") -> str:
        """As JSON, which every reader of a kubeconfig's YAML takes."""
        # Without any credential, kubectl would ask for a password.
        user = {"token": self.token or "none"}
        if self.certificate and self.key:
            user = {
                "client-certificate-data": _encoded(self.certificate),
                "client-key-data": _encoded(self.key),
            }
        cluster = {"server": self.url, "certificate-authority-data": _encoded(self.authority)}
        context = {"cluster": "opregress", "user": "opregress", "namespace": namespace}
        return json.dumps(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "opregress",
                "clusters": [{"name": "opregress", "cluster": cluster}],
                "users": [{"name": "opregress", "user": user}],
                "contexts": [{"name": "opregress", "context": context}],
            },
            indent=1,
        )


def _encoded(file: Path) -> str:
    return base64.b64encode(file.read_bytes()).decode()
