"""A real TLS webhook on the certificate of OpenShift's service CA."""

import pytest
from builders import thing
from project import FIXTURES, notes_of
from served import served, webhook_on

IMAGE = "example.test/python"


@pytest.mark.usefixtures("sandbox")
@pytest.mark.operator_cluster(
    profile="openshift-4", namespace="shop", images={IMAGE: {"files": {"/unused": FIXTURES / "server.py"}}}
)
def test_the_server_trusts_the_pod_through_the_injected_ca(operator_cluster):
    program, _own_secret, service, deployment = served(IMAGE, "shop")
    service["metadata"]["annotations"] = {"service.beta.openshift.io/serving-cert-secret-name": "hook"}
    hooks = webhook_on("configmaps", "shop")
    hooks["metadata"]["annotations"] = {"service.beta.openshift.io/inject-cabundle": "true"}
    del hooks["webhooks"][0]["clientConfig"]["caBundle"]
    operator_cluster.apply([program, service, deployment, hooks])
    operator_cluster.apply(thing("ConfigMap", "good"))
    operator_cluster.apply(thing("ConfigMap", "bad"), refused="no bad names")
    assert "not exercised" not in notes_of(operator_cluster)
