"""What leads the API server to a Deployment's webhooks and APIs."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_opregress.kube.objects import Object, api_service_name, dig, name_of, pod_template
from pytest_opregress.olm.bundle import Bundle
from pytest_opregress.olm.deployments import annotate, mount_certificate
from pytest_opregress.olm.groups import Group
from pytest_opregress.olm.rights import binding, digest, grant, rule

AUTHORITY = "olmCAKey"  # In spite of its name, this key holds the CA's certificate.
CONFIGURATIONS = {
    "ValidatingAdmissionWebhook": "ValidatingWebhookConfiguration",
    "MutatingAdmissionWebhook": "MutatingWebhookConfiguration",
}
_COPIED_FIELDS = (
    *("rules", "failurePolicy", "matchPolicy", "objectSelector", "sideEffects", "timeoutSeconds"),
    "admissionReviewVersions",
)


def service_name(deployment: str) -> str:
    return f"{deployment}-service"


def secret_name(deployment: str) -> str:
    return f"{service_name(deployment)}-cert"


@dataclass(frozen=True)
class Server:
    """One Deployment that a webhook or an owned APIService names."""

    bundle: Bundle
    group: Group
    deployment: Object
    secret_data: dict[str, str]

    def equip_pods(self) -> None:
        annotate(self.deployment, {"olmcahash": digest(self.secret_data[AUTHORITY])})
        if template := pod_template(self.deployment):
            mount_certificate(template, secret_name(name_of(self.deployment)))

    def objects(self) -> Iterator[Object]:
        name, namespace = name_of(self.deployment), self.group.namespace
        service, secret = service_name(name), secret_name(name)
        spec = {"selector": dig(self.deployment, "spec", "selector", "matchLabels"), "ports": self._ports()}
        yield {"apiVersion": "v1", "kind": "Service", "metadata": {"name": service}, "spec": spec}
        content = {"type": "kubernetes.io/tls", "data": dict(self.secret_data)}
        yield {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret}, **content}
        accounts = [dig(self.deployment, "spec", "template", "spec", "serviceAccountName") or "default"]
        yield from grant(secret, namespace, [rule("", "secrets", ["get"], secret)], namespace, accounts)
        yield binding(f"{service}-system:auth-delegator", None, "system:auth-delegator", namespace, accounts)
        reader = "extension-apiserver-authentication-reader"
        yield binding(f"{service}-auth-reader", "kube-system", reader, namespace, accounts)
        for item in self.bundle.served_by(name):
            if item not in self.bundle.webhooks:
                yield self._api_service(item)
            elif kind := CONFIGURATIONS.get(str(item.get("type"))):
                yield self._configuration(kind, item)

    def conversion(self, hook: Object) -> Object:
        client = self._client_config(hook, hook.get("webhookPath") or "/")
        versions = hook.get("admissionReviewVersions")
        return {"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": versions}}

    def _ports(self) -> list[Object]:
        ports: list[Object] = []
        for item in self.bundle.served_by(name_of(self.deployment)):
            number = _port_of(item)
            target = item.get("targetPort") if item in self.bundle.webhooks else None
            if (port := {"name": str(number), "port": number, "targetPort": target or number}) not in ports:
                ports.append(port)
        return ports

    def _client_config(self, item: Object, path: str | None = None) -> Object:
        name = service_name(name_of(self.deployment))
        service = {"namespace": self.group.namespace, "name": name, "port": _port_of(item)}
        return {"service": service | ({"path": path} if path else {}), "caBundle": self.secret_data[AUTHORITY]}

    def _configuration(self, kind: str, item: Object) -> Object:
        name = str(item.get("generateName") or "")
        fields = (*_COPIED_FIELDS, "reinvocationPolicy") if kind.startswith("Mutating") else _COPIED_FIELDS
        hook = {field: copy.deepcopy(item[field]) for field in fields if item.get(field) is not None}
        hook |= {"name": name, "clientConfig": self._client_config(item, item.get("webhookPath"))}
        if self.group.targets:
            hook["namespaceSelector"] = {"matchLabels": self.group.target_labels}
        # OLM's suffix is random. A fixed one lets `skip` and an upgrade find the configuration.
        metadata = {
            "name": f"{name}-{digest(self.group.namespace, name)[:5]}",
            "labels": {"olm.webhook-description-generate-name": name},
        }
        return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "webhooks": [hook]}

    def _api_service(self, item: Object) -> Object:
        group, version = item.get("group"), item.get("version")
        spec = {"group": group, "version": version, "groupPriorityMinimum": 2000, "versionPriority": 15}
        return {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": api_service_name(item)},
            "spec": spec | self._client_config(item),
        }


def _port_of(item: Object) -> object:
    return item.get("containerPort") or 443
