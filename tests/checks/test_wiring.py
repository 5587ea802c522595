import pytest
from builders import deployment, failure, network_policy, thing

pytestmark = pytest.mark.operator_cluster(namespace="app", nodes=[{"name": "worker"}])
RBAC = "rbac.authorization.k8s.io"


def binding(name, role, account, namespace="app"):
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": namespace}]
    reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    return thing("ClusterRoleBinding", name, f"{RBAC}/v1", roleRef=reference, subjects=subjects)


def service(name, app, port=443):
    return thing("Service", name, spec={"selector": {"app": app}, "ports": [{"port": 443, "targetPort": port}]})


def webhook(name, service, **keys):
    hook = {
        "name": "pods.example.test",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"name": service, "namespace": "app"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    }
    return thing("ValidatingWebhookConfiguration", name, "admissionregistration.k8s.io/v1", webhooks=[hook | keys])


def needing(name, secret):
    container = {"envFrom": [{"secretRef": {"name": secret}}], "ports": [{"name": "https", "containerPort": 443}]}
    return deployment(name, container=container, serviceAccountName="manager")


def test_what_is_sound_passes_and_each_fault_is_named(operator_cluster):
    elsewhere = {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["app"]}]}
    sound = [
        thing("ServiceAccount", "manager"),
        thing("Secret", "web-tls"),
        needing("web", "cloud-login"),
        binding("right", "view", "manager"),
        binding("another-products", "view", "prometheus", "monitoring"),
        binding("another-platforms", "system:scc:any", "manager"),
        service("web", "web", "https"),
        webhook("exempt", "web", namespaceSelector=elsewhere),
        webhook("opt-in", "web", objectSelector={"matchLabels": {"inject": "yes"}}),
        webhook("open", "web", failurePolicy="Ignore"),
    ]
    operator_cluster.apply(objects=sound, missing_secrets="stub")
    operator_cluster.expect_wiring()
    faulty = [
        needing("slip", "web-tsl"),
        binding("role", "veiw", "manager"),
        binding("namespace", "view", "manager", "myproject"),
        binding("name", "view", "manger"),
        service("selector", "wbe"),
        service("port", "web", "htps"),
        webhook("nowhere", "absent", failurePolicy="Ignore"),
        webhook("closed", "web"),
    ]
    operator_cluster.apply(objects=faulty, missing_secrets="stub")
    found = {finding.workload.partition("/")[2] for finding in failure(operator_cluster.expect_wiring).findings}
    assert found == {obj["metadata"]["name"] for obj in faulty}
    assert len(failure(operator_cluster.expect_wiring, "services").findings) == 2


@pytest.mark.parametrize(
    ("rule", "is_sound"),
    [
        ({"ports": [{"port": "https"}]}, True),
        ({"from": [{"ipBlock": {"cidr": "172.16.0.0/28"}}]}, True),
        ({"ports": [{"port": 8080}]}, False),
        ({"from": [{"namespaceSelector": {}}]}, False),
    ],
)
def test_a_policy_must_let_the_api_server_reach_a_webhook_that_runs_nothing(operator_cluster, rule, is_sound):
    web = deployment("web", container={"ports": [{"name": "https", "containerPort": 9443}]})
    hook, policy = webhook("open", "web", failurePolicy="Ignore"), network_policy("in", "web", ingress=[rule])
    operator_cluster.apply([web, service("web", "web", "https"), hook, policy])
    if is_sound:
        operator_cluster.expect_wiring()
    else:
        assert "shut out by networkpolicy/in from port 9443" in str(failure(operator_cluster.expect_wiring))
