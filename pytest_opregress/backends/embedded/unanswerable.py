"""Leaves out what would have the API server call a pod that runs no program in a sandbox."""

import json
from urllib.parse import urlsplit

from pytest_opregress.backends.embedded.absent_webhooks import AbsentWebhooks
from pytest_opregress.install.manifests import Rendered
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import (
    LEFT_OUT_WEBHOOKS,
    Object,
    annotations_of,
    containers_of,
    dig,
    labels_of,
    maps,
    name_of,
    namespace_of,
    pod_template,
    title_of,
)
from pytest_opregress.kube.resources import DAEMON_SETS, DEPLOYMENTS, PODS, SERVICES, STATEFUL_SETS
from pytest_opregress.results.notes import Note, NoteKind
from pytest_opregress.sandbox.runtime import Sandbox

_WHY = "its pods do not run in a sandbox"
_CONTROLLERS = (DEPLOYMENTS, DAEMON_SETS, STATEFUL_SETS, PODS)


class Unanswerable:
    """Goes through the objects of one `apply` step."""

    def __init__(self, api: Api, objects: list[Object], sandbox: Sandbox | None, stand_ins: AbsentWebhooks) -> None:
        self._api, self._objects, self._sandbox, self._stand_ins = api, objects, sandbox, stand_ins
        self._kept = Rendered()

    def leave_out(self) -> Rendered:
        for obj in self._objects:
            if obj["kind"] == "APIService" and dig(obj, "spec", "service") and not self._can_answer(obj["spec"]):
                self._note(f"{title_of(obj)}; {_WHY}")
                continue
            self._kept.objects.append(obj)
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
            self._kept.objects.append(stand_in)

    def _remove_conversion(self, crd: Object) -> None:
        conversion = dig(crd, "spec", "conversion")
        if dig(conversion, "strategy") == "Webhook" and not self._can_answer(
            dig(conversion, "webhook", "clientConfig")
        ):
            del crd["spec"]["conversion"]
            self._note(f"the conversion webhook of {name_of(crd)}; {_WHY}")

    def _remove_address(self, service: Object) -> None:
        if dig(service, "spec", "clusterIP") not in (None, "", "None"):
            service["spec"].pop("clusterIPs", None)
            address = service["spec"].pop("clusterIP")
            text = f"left out the clusterIP {address} of {title_of(service)}: embedded has another range"
            self._kept.notes.append(Note(NoteKind.INFO, text))

    def _can_answer(self, target: Object | None) -> bool:
        """A webhook on loopback can be served by the test itself.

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
        self._kept.notes.append(Note(NoteKind.NOT_EXERCISED, text))
