"""Leaves out the webhooks and APIs that no sandboxed pod serves, and stands in for those webhooks."""

import base64
import json
from collections.abc import Callable
from urllib.parse import urlsplit

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.objects import (
    LEFT_OUT_WEBHOOKS,
    SYSTEM_NAMESPACE,
    Object,
    annotations_of,
    containers_of,
    dig,
    is_terminating,
    is_true,
    labels_of,
    maps,
    name_of,
    namespace_of,
    pod_template,
    title_of,
)
from pytest_opregress.kube.resources import DAEMON_SETS, DEPLOYMENTS, PODS, SERVICES, STATEFUL_SETS
from pytest_opregress.kubelet.kubelet import Kubelet
from pytest_opregress.results.result import Note, NoteKind
from pytest_opregress.sandbox.runtime import Sandbox

_WHY = "its pods do not run in a sandbox"
_CONTROLLERS = (DEPLOYMENTS, DAEMON_SETS, STATEFUL_SETS, PODS)
STAND_IN_PATH = "absent/"
NO_POD_IS_READY = "no endpoints available for service"


class AbsentWebhooks:
    """One test's stand-ins for webhooks that were left out. A stand-in fails once its Service loses its ready pods."""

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
        """Allow the request, or raise NoPodIsReady if the Service of the real webhook is down."""
        if path in self._originals and review["request"].get("namespace") != SYSTEM_NAMESPACE:
            configuration, service = self._originals[path]
            if self._is_down(service) and self._still_exists(configuration):
                raise NoPodIsReady(f"{NO_POD_IS_READY} {service.get('name')}")
        return allow(review)

    def _is_down(self, reference: Object) -> bool:
        namespace, name = str(reference.get("namespace")), str(reference.get("name"))
        service = self._client.api.get(SERVICES, namespace, name)
        selector = dig(service, "spec", "selector") if service else self._first_selectors[namespace, name]
        if not isinstance(selector, dict) or not selector:
            return False
        once_ready = [labels for place, labels in tuple(self._have_been_ready) if place == namespace]
        if not any(selector.items() <= labels for labels in once_ready):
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


class UnservedCalls:
    """Takes out of one step's objects the webhooks, APIServices and addresses that cannot work on this backend."""

    def __init__(self, api: Api, objects: list[Object], sandbox: Sandbox | None, stand_ins: AbsentWebhooks) -> None:
        self._api, self._objects, self._sandbox, self._stand_ins = api, objects, sandbox, stand_ins
        self._kept: list[Object] = []
        self.notes: list[Note] = []

    def leave_out(self) -> list[Object]:
        for obj in self._objects:
            if obj["kind"] == "APIService" and dig(obj, "spec", "service") and not self._can_answer(obj["spec"]):
                self._note(f"{title_of(obj)}; {_WHY}")
                continue
            self._kept.append(obj)
            if obj["kind"] in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"):
                self._remove_webhooks(obj)
            elif obj["kind"] == "CustomResourceDefinition":
                self._remove_conversion(obj)
            elif (obj["apiVersion"], obj["kind"]) == ("v1", "Service"):
                self._remove_address(obj)
        return self._kept

    def _remove_webhooks(self, configuration: Object) -> None:
        hooks = maps(configuration, "webhooks")
        absent = [hook for hook in hooks if not self._can_answer(hook.get("clientConfig"))]
        configuration["webhooks"] = [hook for hook in hooks if hook not in absent]
        if absent:
            kept = [hook | {"clientConfig": {"service": dig(hook, "clientConfig", "service")}} for hook in absent]
            configuration["metadata"]["annotations"] = annotations_of(configuration) | {
                LEFT_OUT_WEBHOOKS: json.dumps(kept)
            }
            self._note(f"{title_of(configuration)} ({', '.join(str(hook.get('name')) for hook in absent)}); {_WHY}")
        if stand_in := self._stand_ins.stand_in_for(configuration, absent, self._service):
            self._kept.append(stand_in)

    def _remove_conversion(self, crd: Object) -> None:
        conversion = dig(crd, "spec", "conversion")
        target = dig(conversion, "webhook", "clientConfig")
        if dig(conversion, "strategy") == "Webhook" and not self._can_answer(target):
            del crd["spec"]["conversion"]
            self._note(f"the conversion webhook of {name_of(crd)}; {_WHY}")

    def _remove_address(self, service: Object) -> None:
        if dig(service, "spec", "clusterIP") not in (None, "", "None"):
            service["spec"].pop("clusterIPs", None)
            address = service["spec"].pop("clusterIP")
            text = f"left out the clusterIP {address} of {title_of(service)}: embedded has another range"
            self.notes.append(Note(NoteKind.INFO, text))

    def _can_answer(self, target: Object | None) -> bool:
        """Whether the target is a Service of sandboxed pods, or a URL on loopback, which the test itself can serve.

        A Service that selects nothing yet counts as sandboxed, so that a wrong selector fails as on a cluster.
        """
        if reference := dig(target, "service"):
            if self._sandbox is None:
                return False
            pods = self._pods_behind(str(dig(reference, "namespace")), str(dig(reference, "name")))
            containers = [item for pod in pods for item in containers_of(pod) if isinstance(item.get("image"), str)]
            return not containers or any(map(self._sandbox.has_program, containers))
        try:
            return urlsplit(str(dig(target, "url"))).hostname in ("127.0.0.1", "localhost")
        except ValueError:
            return False

    def _coming_to(self, namespace: str) -> list[Object]:
        return [obj for obj in self._objects if namespace_of(obj) in ("", namespace)]

    def _service(self, namespace: str, name: str) -> Object | None:
        coming = (obj for obj in self._coming_to(namespace) if (obj["kind"], name_of(obj)) == ("Service", name))
        return next(coming, None) or self._api.get(SERVICES, namespace, name)

    def _pods_behind(self, namespace: str, name: str) -> list[Object]:
        selector = dig(self._service(namespace, name), "spec", "selector")
        if not isinstance(selector, dict) or not selector:
            return []
        present = [item for resource in _CONTROLLERS for item in self._api.items(resource, namespace)]
        templates = filter(None, map(pod_template, (*self._coming_to(namespace), *present)))
        return [pod for pod in templates if selector.items() <= labels_of(pod).items()]

    def _note(self, text: str) -> None:
        self.notes.append(Note(NoteKind.NOT_EXERCISED, text))


class NoPodIsReady(Exception):
    pass


def allow(review: Object) -> Object:
    response = {"uid": review["request"]["uid"], "allowed": True}
    return {"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response}
