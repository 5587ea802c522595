"""A conversion webhook or an aggregated API that cannot answer is the operator's fault, whatever runs."""

import pytest
from builders import deployment, failure, network_policy, thing, widget, widget_crd
from charts import chart
from project import api_of, notes_of

from pytest_opregress.kube.resources import API_SERVICES

pytestmark = pytest.mark.operator_cluster(nodes=[{"name": "worker"}], timeout=5)
REFERENCE = {"name": "op", "namespace": "default"}
SERVICE = thing("Service", "op", spec={"selector": {"app": "op"}, "ports": [{"port": 443, "targetPort": 9443}]})


def converted_crd(**reference):
    crd = widget_crd()
    crd["spec"]["versions"].append(crd["spec"]["versions"][0] | {"name": "v2", "storage": False})
    webhook = {"clientConfig": {"service": REFERENCE | reference}, "conversionReviewVersions": ["v1"]}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    return crd


def api_service(**reference):
    spec = {"group": "extra.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": REFERENCE | reference, "insecureSkipTLSVerify": True}
    return thing("APIService", "v1.extra.test", "apiregistration.k8s.io/v1", spec=spec)


def wiring_faults(operator_cluster):
    findings = failure(operator_cluster.expect_wiring, "webhooks").findings
    return {finding.workload.partition("/")[0]: finding.message for finding in findings}


@pytest.mark.parametrize(("others", "words"), [([], 'service "op" not found'), ([SERVICE], "no endpoints available")])
def test_every_step_that_needs_the_conversion_is_rejected(operator_cluster, others, words):
    operator_cluster.apply([converted_crd(), *others, widget("w")])
    errors = [
        failure(operator_cluster.expect_object, "widget/w"),
        failure(operator_cluster.expect_object, "widget/w", absent=True),
        failure(operator_cluster.delete, "widget/w"),
        failure(operator_cluster.apply, widget("x") | {"apiVersion": "example.test/v2"}),
    ]
    assert [(error.cause, words in str(error)) for error in errors] == [("Rejected", True)] * 4
    assert "sandbox" not in notes_of(operator_cluster)


def test_a_failed_conversion_stops_only_what_needs_it_and_helm_gets_its_reason(operator_cluster, tmp_path):
    crd = converted_crd()
    conversion = crd["spec"].pop("conversion")
    operator_cluster.apply([crd, thing("ConfigMap", "c")])
    operator_cluster.install(chart(tmp_path, widget("w") | {"apiVersion": "example.test/v2"}))
    operator_cluster.patch("crd/widgets.example.test", {"spec": {"conversion": conversion}})
    operator_cluster.apply(thing("ConfigMap", "d"), name="unrelated")
    operator_cluster.expect_unchanged("configmap/c", since="unrelated")
    error = failure(operator_cluster.uninstall, "demo")
    assert (error.cause, 'service "op" not found' in str(error)) == ("Rejected", True)


def test_a_dead_api_service_stays_and_is_named(operator_cluster):
    operator_cluster.apply([api_service(), converted_crd()])
    operator_cluster.expect_object("apiservice/v1.extra.test", {"status": {"conditions": [{"status": "False"}]}})
    error = failure(operator_cluster.apply, thing("Extra", "e", "extra.test/v1"))
    assert (error.cause, "apiservice/v1.extra.test is not available" in str(error)) == ("ApiNotServed", True)
    missing = "it calls the Service default/op, which does not exist"
    assert wiring_faults(operator_cluster) == dict.fromkeys(("apiservice", "customresourcedefinition"), missing)


def test_callers_that_came_before_pods_with_no_program_are_left_out_and_still_wired(operator_cluster):
    operator_cluster.apply([api_service(port=8443), converted_crd()])
    operator_cluster.apply([SERVICE, deployment("op"), network_policy("in", ingress=[{"ports": [{"port": 443}]}])])
    operator_cluster.apply(widget("w"))
    operator_cluster.expect_object("widget/w", {"apiVersion": "example.test/v2"})
    assert not api_of(operator_cluster).get(API_SERVICES, None, "v1.extra.test")
    assert "the conversion webhook of widgets.example.test; its pods do not run" in notes_of(operator_cluster)
    faults = wiring_faults(operator_cluster)
    assert "at a port that it does not have" in faults["apiservice"]
    assert "shut out by networkpolicy/in from port 9443" in faults["customresourcedefinition"]
