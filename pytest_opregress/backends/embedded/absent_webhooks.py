"""Stands in for the webhooks whose pods run no program.

Such a webhook admits everything. But once its pods have been up, it fails while none is Ready, as on a cluster.
It is registered in a configuration of the plugin's own, since an operator may write its CA into the user's.
"""

import base64
from collections.abc import Callable

from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import (
    SYSTEM_NAMESPACE,
    Object,
    annotations_of,
    dig,
    is_terminating,
    is_true,
    labels_of,
    name_of,
    namespace_of,
)
from pytest_opregress.kube.resources import SERVICES
from pytest_opregress.kubelet.kubelet import Kubelet

STAND_IN_PATH = "absent/"
NO_POD_IS_READY = "no endpoints available for service"


class NoPodIsReady(Exception):
    pass


def allow(review: Object) -> Object:
    response = {"uid": review["request"]["uid"], "allowed": True}
    return {"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response}


class AbsentWebhooks:
    """The stand-ins of one test. Its `Lease` holds it, and tells it of pods."""

    def __init__(self, client: KubeClient, kubelet: Kubelet, port: int) -> None:
        self._client, self._kubelet, self._port = client, kubelet, port
        self._have_been_ready: set[tuple[str, frozenset[tuple[str, str]]]] = set()  # namespaces and labels
        self._originals: dict[str, tuple[Object, Object]] = {}  # by path: a configuration, and a hook's Service
        self._first_selectors: dict[tuple[str, str], object] = {}  # to know the pods of a Service that has gone

    def observe(self, pod: Object, is_gone: bool) -> None:
        if is_true(pod, "Ready") and pod["spec"].get("nodeName"):
            self._have_been_ready.add((namespace_of(pod), frozenset(labels_of(pod).items())))

    def stand_in_for(
        self, configuration: Object, hooks: list[Object], find_service: Callable[[str, str], Object | None]
    ) -> Object | None:
        """The configuration to apply beside the user's, from which these hooks have been taken."""
        default_policy = "Fail" if configuration["apiVersion"].endswith("/v1") else "Ignore"
        blocking = [
            hook
            for hook in hooks
            if hook.get("failurePolicy", default_policy) == "Fail" and dig(hook, "clientConfig", "service")
        ]
        if not blocking and not any(name_of(known) == name_of(configuration) for known, _ in self._originals.values()):
            return None
        authority = base64.b64encode(self._client.api.endpoint.authority.read_bytes()).decode()
        stand_ins = []
        for hook in blocking:
            path = f"{STAND_IN_PATH}{len(self._originals)}"
            reference = hook["clientConfig"]["service"]
            self._originals[path] = (configuration, reference)
            place = (str(reference.get("namespace")), str(reference.get("name")))
            self._first_selectors[place] = dig(find_service(*place), "spec", "selector")
            own = {"url": f"https://127.0.0.1:{self._port}/{path}", "caBundle": authority}
            stand_ins.append(
                hook
                | {"clientConfig": own, "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30}
            )
        # Helm makes and removes a hook or a kept object at other times, and its stand-in must follow it.
        for_helm = {key: value for key, value in annotations_of(configuration).items() if key.startswith("helm.sh/")}
        metadata = {"name": f"opregress-stand-in.{name_of(configuration)}"[:253], "annotations": for_helm}
        return {
            "apiVersion": configuration["apiVersion"],
            "kind": configuration["kind"],
            "metadata": metadata,
            "webhooks": stand_ins,
        }

    def review(self, path: str, review: Object) -> Object:
        """Raises NoPodIsReady."""
        if path in self._originals and review["request"].get("namespace") != SYSTEM_NAMESPACE:
            configuration, service = self._originals[path]
            if self._is_down(service) and self._still_exists(configuration):
                raise NoPodIsReady(f"{NO_POD_IS_READY} {service.get('name')}")
        return allow(review)

    def _is_down(self, reference: Object) -> bool:
        namespace, name = str(reference.get("namespace")), str(reference.get("name"))
        service = self._client.api.get(SERVICES, namespace, name)
        selector = dig(service, "spec", "selector") if service else self._first_selectors[namespace, name]
        if (
            not isinstance(selector, dict)
            or not selector
            or not any(
                place == namespace and selector.items() <= labels for place, labels in tuple(self._have_been_ready)
            )
        ):
            return False
        behind = [
            item
            for item in self._kubelet.pods()
            if namespace_of(item.pod) == namespace and selector.items() <= labels_of(item.pod).items()
        ]
        return not service or not any(item.is_ready and not is_terminating(item.pod) for item in behind)

    def _still_exists(self, configuration: Object) -> bool:
        resource = self._client.discovery.find(configuration["apiVersion"], configuration["kind"])
        return bool(resource and self._client.api.get(resource, None, name_of(configuration)))
