"""The manifests of `fixtures/server.py` behind a Service. It comes in a ConfigMap, so any Python image runs it."""

import base64

import trustme
from builders import deployment, thing
from project import FIXTURES

AUTHORITY = trustme.CA()
CA_BUNDLE = base64.b64encode(AUTHORITY.cert_pem.bytes()).decode()


def served(image, namespace="default", certified_as="hook", replicas=1):
    """Its Service has the port on which the pod listens, which a relay within the pod's network could not."""
    issued = AUTHORITY.issue_cert(f"{certified_as}.{namespace}.svc")
    pair = {"tls.crt": issued.cert_chain_pems[0].bytes().decode(), "tls.key": issued.private_key_pem.bytes().decode()}
    container = {
        "command": ["python", "/app/server.py"],
        "args": ["$(PORT)", "/certs"],
        "env": [{"name": "PORT", "value": "9443"}],
        "ports": [{"name": "https", "containerPort": 9443}],
        "readinessProbe": {"httpGet": {"port": "https", "scheme": "HTTPS"}, "periodSeconds": 1},
        "volumeMounts": [{"name": "app", "mountPath": "/app"}, {"name": "certs", "mountPath": "/certs"}],
    }
    volumes = [{"name": "app", "configMap": {"name": "server"}}, {"name": "certs", "secret": {"secretName": "hook"}}]
    return [
        thing("ConfigMap", "server", data={"server.py": (FIXTURES / "server.py").read_text()}),
        thing("Secret", "hook", stringData=pair),
        thing("Service", "hook", spec={"selector": {"app": "hook"}, "ports": [{"port": 9443, "targetPort": "https"}]}),
        deployment("hook", replicas, image=image, container=container, volumes=volumes),
    ]


def client_config(namespace="default"):
    return {"service": {"name": "hook", "namespace": namespace, "port": 9443}, "caBundle": CA_BUNDLE}


def webhook_on(resource, namespace="default"):
    hook = {
        "name": "names.example.test",
        "clientConfig": client_config(namespace),
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return thing("ValidatingWebhookConfiguration", "names", "admissionregistration.k8s.io/v1", webhooks=[hook])
