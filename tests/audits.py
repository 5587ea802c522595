"""Operators for the audit, and its findings."""

import yaml

MASTER = {"key": "node-role.kubernetes.io/master", "operator": "Exists"}
CONTROL_PLANE = {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}
PLATFORM = {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
CAREFUL = {
    "resources": {"limits": {"cpu": "10m", "memory": "10Mi"}},
    "securityContext": {
        "allowPrivilegeEscalation": False,
        "runAsNonRoot": True,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}


def healthy(**changes):
    """A pod spec that passes every shape, but for the changes."""
    tolerations = [{"key": "dedicated", "operator": "Exists"}]
    return {"nodeSelector": PLATFORM, "tolerations": tolerations, "container": CAREFUL} | changes


def findings(outcome):
    return {
        (name, f["workload"], f["cause"]) for (name, _), result in outcome.results.items() for f in result["findings"]
    }


def write_operator(project, *objects, name="operator.yaml"):
    project.write(name, yaml.safe_dump_all(objects, sort_keys=False))
    return f"--audit-operator={name}"
