"""The API server's admission settings for a `cluster` block."""

import json
from dataclasses import dataclass

from pytest_opregress.kube.labels import format_pairs
from pytest_opregress.kube.objects import COMPONENT_NAMESPACES
from pytest_opregress.scenario.cluster import AdmissionConfig, ClusterSpec

CONFIG_FILE = "admission.json"


@dataclass(frozen=True)
class Admission:
    """The admission plugins of one API server. A `Platform` makes it, and a `PlaneSpec` holds it."""

    plugins: dict[str, AdmissionConfig]
    is_users_own: bool  # whether the scenario has an `admission` block, and so can be at fault
    default_node_selector: dict[str, str]

    @classmethod
    def of(cls, spec: ClusterSpec, always_selects_nodes: bool = False) -> "Admission":
        plugins = {}
        if spec.default_node_selector or always_selects_nodes:
            selector = format_pairs(spec.default_node_selector)
            config = {"podNodeSelectorPluginConfig": {"clusterDefaultNodeSelector": selector}}
            plugins["PodNodeSelector"] = AdmissionConfig(inline=config)
        if spec.pod_security:
            plugins["PodSecurity"] = AdmissionConfig(
                inline={
                    "apiVersion": "pod-security.admission.config.k8s.io/v1",
                    "kind": "PodSecurityConfiguration",
                    "defaults": {"enforce": spec.pod_security, "enforce-version": "latest"},
                    # A cluster's own components cannot run under Pod Security.
                    "exemptions": {"namespaces": list(COMPONENT_NAMESPACES)},
                }
            )
        return cls(plugins | spec.admission, bool(spec.admission), spec.default_node_selector)

    @property
    def key(self) -> str:
        return json.dumps({name: [config.inline, config.text] for name, config in self.plugins.items()}, sort_keys=True)

    @property
    def keeps_state(self) -> bool:
        """True if a test can leave something behind in the server's memory that no reset restores."""
        return "EventRateLimit" in self.plugins

    def files(self, folder: str) -> dict[str, str]:
        """Return each configuration file's name and text, for a server that sees them in `folder`."""
        files = {}
        entries: list[dict[str, object]] = []
        for name, config in self.plugins.items():
            if config.text:
                files[f"{name}.yaml"] = config.text
                entries.append({"name": name, "path": f"{folder}/{name}.yaml"})
            elif config.inline:
                entries.append({"name": name, "configuration": config.inline})
        whole = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": entries}
        return files | {CONFIG_FILE: json.dumps(whole, ensure_ascii=False)}

    def flags(self, folder: str, also_enabled: tuple[str, ...] = ()) -> dict[str, str]:
        if not self.plugins:
            return {}
        return {
            "enable-admission-plugins": ",".join(dict.fromkeys((*also_enabled, *self.plugins))),
            "admission-control-config-file": f"{folder}/{CONFIG_FILE}",
        }
