"""The `mutating-policy` add-on: what managed clusters add to the objects that an operator writes.

GKE Autopilot fills in containers' resources on admission, and AKS adds to webhooks' selectors afterwards.
"""

import copy

from pytest_opregress.cluster.addons import AddonHost, Reconciliation
from pytest_opregress.cluster.admission_hooks import DOMAIN, Consent, Hook, writes_of
from pytest_opregress.kube.objects import SYSTEM_NAMESPACE, Object, containers_of, maps, pod_template
from pytest_opregress.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, Resource

# These are smaller than Autopilot's, so that they crowd no pod off a node.
_REQUESTS = {"cpu": "50m", "memory": "52Mi", "ephemeral-storage": "100Mi"}
_EXEMPTION = {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}
_WORKLOADS = ("pods", "deployments", "statefulsets", "daemonsets", "jobs", "cronjobs")


class MutatingPolicy:
    """The test's `Addons` holds it. See `Addon`."""

    stand_in = "how GKE Autopilot fills in resources, and how AKS adds to webhooks' selectors"
    watched: tuple[Resource, ...] = (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS)

    def __init__(self, host: AddonHost) -> None:
        self._api, self._add_hook = host.client.api, host.add_hook

    def install(self) -> None:
        rule = writes_of("", *_WORKLOADS) | {"apiGroups": ["", "apps", "batch"]}
        self._add_hook(Hook("mutating-policy", rule, fill_in_resources, skipped_namespaces=(SYSTEM_NAMESPACE,)))

    def reconcile(self, reconciliation: Reconciliation) -> None:
        """Its writes do not count as unsettled, since an operator may undo them without end."""
        for resource in self.watched:
            for configuration in self._api.items(resource):
                hooks = maps(configuration, "webhooks")
                if (exempting := list(map(_with_exemption, hooks))) != hooks:
                    unchanged = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
                    with reconciliation.writing(configuration):
                        self._api.patch(resource, configuration, {"metadata": unchanged, "webhooks": exempting})

    def await_effect(self) -> None:
        """Nothing waits for an exemption, since no namespace here has its label."""


def fill_in_resources(review: Object) -> Consent:
    changed = copy.deepcopy(review["object"])
    for container in containers_of(pod_template(changed) or {}):
        resources = container.get("resources") or {}
        limits = resources.get("limits") or {}
        requests = _REQUESTS | limits | (resources.get("requests") or {})
        limits = {"ephemeral-storage": requests["ephemeral-storage"]} | limits
        container["resources"] = resources | {"requests": requests, "limits": limits}
    return Consent(changed)


def _with_exemption(hook: Object) -> Object:
    selector = hook.get("namespaceSelector") or {}
    expressions = maps(selector, "matchExpressions")
    if _EXEMPTION in expressions or hook["name"].endswith(DOMAIN):
        return hook
    return hook | {"namespaceSelector": selector | {"matchExpressions": [*expressions, _EXEMPTION]}}
