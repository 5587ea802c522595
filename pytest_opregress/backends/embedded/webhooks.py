"""Leaves out the webhooks and APIs that no sandboxed pod serves, and stands in for those webhooks."""

import base64
import json
from collections.abc import Callable
from urllib.parse import urlsplit

from pytest_opregress.kube.api import Api
from pytest_opregress.kube.client import KubeClient
from pytest_opregress.kube.crds import WITHOUT_CONVERSION
from pytest_opregress.kube.objects import (
    LEFT_OUT_WEBHOOKS,
    SYSTEM_NAMESPACE,
    Identity,
    Object,
    annotations_of,
    api_client_config,
    containers_of,
    dig,
    identity_of,
    is_terminating,
    is_true,
    labels_of,
    maps,
    name_of,
    namespace_of,
    pod_template,
    title_of,
)
from pytest_opregress.kube.resources import API_SERVICES, CRDS, DAEMON_SETS, DEPLOYMENTS, PODS, SERVICES, STATEFUL_SETS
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

    def __init__(
        self,
        api: Api,
        coming: list[Object],
        sandbox: Sandbox | None,
        stand_ins: AbsentWebhooks,
        callers: dict[Identity, Object],
        left_out: dict[Identity, Object],
    ) -> None:
        """`callers` and `left_out` have the APIServices and CRDs that were kept whole so far, and the others."""
        self._api, self._coming, self._sandbox, self._stand_ins = api, coming, sandbox, stand_ins
        self._callers, self._left_out = callers, left_out
        self._kept: list[Object] = []
        self.notes: list[Note] = []

    def leave_out(self, objects: list[Object]) -> list[Object]:
        self._revisit_callers()
        for obj in objects:
            self._callers.pop(identity_of(obj), None)
            self._left_out.pop(identity_of(obj), None)
            if api_client_config(obj) and self._is_left_out(obj):
                if API_SERVICES.is_kind_of(obj):
                    continue
                del obj["spec"]["conversion"]
            self._kept.append(obj)
            if obj["kind"] in ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"):
                self._remove_webhooks(obj)
            elif (obj["apiVersion"], obj["kind"]) == ("v1", "Service"):
                self._remove_address(obj)
        return self._kept

    def _remove_webhooks(self, configuration: Object) -> None:
        hooks = maps(configuration, "webhooks")
        # With no sandbox, stand-ins do even for a Service that has yet to come, or no later step could be admitted.
        callable_here = [hook for hook in hooks if self._sandbox or not dig(hook, "clientConfig", "service")]
        absent = [hook for hook in hooks if hook not in callable_here or not self._can_answer(hook.get("clientConfig"))]
        configuration["webhooks"] = [hook for hook in hooks if hook not in absent]
        if absent:
            kept = [hook | {"clientConfig": {"service": dig(hook, "clientConfig", "service")}} for hook in absent]
            configuration["metadata"]["annotations"] = annotations_of(configuration) | {
                LEFT_OUT_WEBHOOKS: json.dumps(kept)
            }
            self._note(f"{title_of(configuration)} ({', '.join(str(hook.get('name')) for hook in absent)}); {_WHY}")
        if stand_in := self._stand_ins.stand_in_for(configuration, absent, self._service):
            self._kept.append(stand_in)

    def _is_left_out(self, caller: Object) -> bool:
        config = api_client_config(caller)
        # The CRD's schema can take megabytes.
        spec = {key: caller["spec"][key] for key in ("service", "conversion") if key in caller["spec"]}
        brief = {"apiVersion": caller["apiVersion"], "kind": caller["kind"], "metadata": {"name": name_of(caller)}}
        if self._can_answer(config):
            self._callers[identity_of(caller)] = brief | {"spec": spec}
            return False
        self._left_out[identity_of(caller)] = brief | {"spec": spec}
        what = title_of(caller) if API_SERVICES.is_kind_of(caller) else f"the conversion webhook of {name_of(caller)}"
        self._note(f"{what}; {_WHY if dig(config, 'service') else 'its url is not on loopback'}")
        return True

    def _revisit_callers(self) -> None:
        """A caller that came before its pods was kept. This step may bring them, and show that they cannot answer."""
        for identity in list(self._callers):
            if self._is_left_out(caller := self._callers.pop(identity)):
                if API_SERVICES.is_kind_of(caller):
                    self._api.delete(API_SERVICES, caller)
                else:
                    self._api.patch(CRDS, caller, WITHOUT_CONVERSION)

    def _remove_address(self, service: Object) -> None:
        if dig(service, "spec", "clusterIP") not in (None, "", "None"):
            service["spec"].pop("clusterIPs", None)
            address = service["spec"].pop("clusterIP")
            text = f"left out the clusterIP {address} of {title_of(service)}: embedded has another range"
            self.notes.append(Note(NoteKind.INFO, text))

    def _can_answer(self, target: Object | None) -> bool:
        """Whether the target is a Service of sandboxed pods, or a URL on loopback, which the test itself can serve.

        A Service that is missing or selects nothing counts too, so that calls to it fail as on a cluster.
        """
        if reference := dig(target, "service"):
            pods = self._pods_behind(str(dig(reference, "namespace")), str(dig(reference, "name")))
            containers = [item for pod in pods for item in containers_of(pod) if isinstance(item.get("image"), str)]
            return not containers or bool(self._sandbox and any(map(self._sandbox.has_program, containers)))
        try:
            return urlsplit(str(dig(target, "url"))).hostname in ("127.0.0.1", "localhost")
        except ValueError:
            return False

    def _coming_to(self, namespace: str) -> list[Object]:
        return [obj for obj in self._coming if namespace_of(obj) in ("", namespace)]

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
