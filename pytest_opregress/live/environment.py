"""The environment of the commands that a test runs against its cluster."""

import os
import re

from pytest_opregress.backends.interface import Cluster


def command_environment(cluster: Cluster) -> dict[str, str]:
    """The user's own, but aimed at the test's cluster and at no other."""
    env = {name: value for name, value in os.environ.items() if not re.match(r"KUBERNETES_|HELM_KUBE", name)}
    direct = ",".join(filter(None, [env.get("NO_PROXY") or env.get("no_proxy"), "127.0.0.1", "localhost"]))
    cache = str(cluster.plane.folder.path / "kubectl-cache")
    return env | {
        "KUBECONFIG": str(cluster.kubeconfig),
        "KUBECACHEDIR": cache,
        "NO_PROXY": direct,
        "no_proxy": direct,
    }
