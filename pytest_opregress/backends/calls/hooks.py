"""Serves a platform's admission hooks as webhooks."""

import base64
import json
from urllib.parse import urlsplit

from pytest_opregress.backends.calls.serving import QuietHandler, TlsServer, new_loopback_certificate
from pytest_opregress.cluster.admission_hooks import DOMAIN, Hook, review
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.objects import Object
from pytest_opregress.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS, Resource


class HookServer(TlsServer):
    """A `ManagedPlane` holds it, from the first hook that its platform adds."""

    def __init__(self, api: Api) -> None:
        context, authority = new_loopback_certificate()
        self._api, self._bundle = api, base64.b64encode(authority).decode()
        self.hooks: dict[str, Hook] = {}
        self.failure: str | None = None
        super().__init__(_Handler, context)

    def add(self, hook: Hook) -> None:
        self.hooks[hook.name] = hook
        webhook: Object = {
            "name": f"{hook.name}.{DOMAIN}",
            "clientConfig": {"url": f"https://127.0.0.1:{self.port}/{hook.name}", "caBundle": self._bundle},
            "rules": [hook.rule],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        if hook.skipped_namespaces:
            elsewhere = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": hook.skipped_namespaces}
            webhook["namespaceSelector"] = {"matchExpressions": [elsewhere]}
        if hook.is_mutating:
            webhook["reinvocationPolicy"] = "IfNeeded"
        resource, configuration = _configuration_of(hook)
        self._api.create(resource, configuration | {"webhooks": [webhook]})

    def unregister(self) -> None:
        for hook in self.hooks.values():
            self._api.delete(*_configuration_of(hook))


def _configuration_of(hook: Hook) -> tuple[Resource, Object]:
    """Webhooks run in the order of these names, and a platform's own plugins would come before them all."""
    resource = MUTATING_WEBHOOKS if hook.is_mutating else VALIDATING_WEBHOOKS
    return resource, {"metadata": {"name": f"0-0-opregress-{hook.name}"}}


class _Handler(QuietHandler):
    server: HookServer

    def do_POST(self) -> None:
        hook = self.server.hooks[urlsplit(self.path).path.removeprefix("/")]
        question = json.loads(self.read_body())
        try:
            answer = review(hook, question)
        except Exception as error:  # The next health check reports it, so it cannot pass for a refusal.
            self.server.failure = f"the profile's admission hook {hook.name} failed: {error!r}"
            self.answer(500, self.server.failure)
        else:
            self.answer(200, json.dumps(answer), "application/json")
