"""What `apply` sends, and what it makes of the answers, whichever options are combined."""

import pytest
from builders import deployment, failure, thing, widget, widget_crd
from fake_api import FakeCluster, Refusal
from fake_steps import step_context
from pydantic import ValidationError

from pytest_opregress.install.apply import send_manifests
from pytest_opregress.install.sources import inline_objects
from pytest_opregress.kube.objects import title_of
from pytest_opregress.scenario.source_steps import Apply

NEEDS_A_SECRET = {"envFrom": [{"secretRef": {"name": "login"}}]}


@pytest.fixture
def fake():
    return FakeCluster()


def apply(fake, *objects, **options):
    step = Apply.model_validate({"objects": list(objects), **options})
    send_manifests(context := step_context(fake), step, inline_objects(step))
    return context


def refuse(fake, **reasons):
    """The server refuses to create objects of these plurals."""

    def before(method, path):
        if method == "POST" and (reason := reasons.get(path.rpartition("/")[2])):
            raise Refusal(422, reason)

    fake.before = before


def created(fake):
    return [path.rpartition("/")[2] for method, path in fake.requests if method == "POST"]


def test_rules_and_definitions_go_before_what_they_govern(fake):
    objects = [widget("w"), deployment("web"), thing("ConfigMap", "a"), thing("ServiceAccount", "a"), widget_crd()]
    apply(fake, *objects)
    assert created(fake) == ["customresourcedefinitions", "serviceaccounts", "configmaps", "deployments", "widgets"]


@pytest.mark.parametrize("options", [{}, {"repeat": 2}, {"refused": "no"}, {"repeat": 2, "refused": "no"}])
def test_no_option_is_lost_beside_refused_or_repeat(fake, options):
    refuse(fake, configmaps="no" if "refused" in options else None)
    objects = [
        deployment("web", container=NEEDS_A_SECRET, namespace="elsewhere"),
        widget("w"),
        thing("PodSecurityPolicy", "old", "policy/v1beta1"),
        thing("Service", "skipped"),
        thing("ConfigMap", "a"),
    ]
    stubs = dict.fromkeys(("missingSecrets", "missingCRDs", "missingNamespaces"), "stub")
    context = apply(fake, *objects, skip=["Service"], unservedAPIs="skip", **stubs, **options)
    titles = set(map(title_of, fake.objects.values()))
    assert {"namespace/elsewhere", "secret/login", "customresourcedefinition/widgets.example.test"} <= titles
    assert [created(fake).count(plural) for plural in ("deployments", "services")] == [options.get("repeat", 1), 0]
    assert [title_of(obj) for obj in context.draft.unserved] == ["podsecuritypolicy/old"]


@pytest.mark.parametrize("options", [{}, {"repeat": 3}])
def test_an_expected_refusal_does_not_hide_another(fake, options):
    refuse(fake, configmaps="expected", deployments="another")
    error = failure(apply, fake, thing("ConfigMap", "a"), deployment("web"), refused="expected", **options)
    assert [(finding.cause, finding.message) for finding in error.findings] == [("Rejected", "another")]


def test_an_expected_refusal_does_not_hide_a_kind_that_is_not_served(fake):
    refuse(fake, configmaps="expected")
    assert failure(apply, fake, thing("ConfigMap", "a"), widget("w"), refused="expected").cause == "ApiNotServed"


def test_a_refusal_that_does_not_come(fake):
    assert "all 2 requests were accepted" in str(failure(apply, fake, thing("ConfigMap", "a"), refused="no", repeat=2))


@pytest.mark.parametrize("options", [{"repeat": 2, "missingVolumes": "stub"}, {"values": {"a": 1}}, {"release": "a"}])
def test_an_option_that_could_have_no_effect_is_a_mistake(options):
    with pytest.raises(ValidationError, match="remove"):
        Apply.model_validate({"objects": [thing("ConfigMap", "a")], **options})
