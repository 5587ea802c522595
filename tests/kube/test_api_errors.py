import json
from types import SimpleNamespace

import pytest
import trustme
import urllib3
from fake_api import FakeCluster

from pytest_opregress.kube import api, errors
from pytest_opregress.kube.api import Endpoint
from pytest_opregress.kube.client import Discovery
from pytest_opregress.kube.resources import PODS

DENIAL = 'admission webhook "a.test" denied the request: timeout is too long, try again later'


@pytest.mark.parametrize(
    ("status", "reason", "message", "kind"),
    [
        (401, "Unauthorized", "", errors.Unauthorized),
        (403, "Forbidden", "exceeded quota", errors.Forbidden),
        (403, "Forbidden", "not yet ready to handle request", errors.ServerError),
        (404, "NotFound", "", errors.NotFound),
        (409, "AlreadyExists", "", errors.AlreadyExists),
        (409, "Conflict", "", errors.Conflict),
        (422, "Invalid", "timeout: Invalid value", errors.Refused),
        (429, "TooManyRequests", "limit reached on type Server", errors.Refused),
        (429, "TooManyRequests", "Too many requests: limit reached on type Server for key ", errors.Refused),
        (429, "TooManyRequests", "Too many requests, please try again later.", errors.ServerError),
        (500, "InternalError", 'failed calling webhook "a": connection refused', errors.WebhookUnavailable),
        (500, "InternalError", "etcdserver: leader changed", errors.ServerError),
        (503, "ServiceUnavailable", "", errors.ServerError),
    ],
)
def test_each_answer_has_its_type(status, reason, message, kind):
    error = errors.from_response("GET /", status, json.dumps({"reason": reason, "message": message}).encode())
    assert (type(error), error.message) == (kind, message)


def test_an_answer_that_is_not_json_keeps_its_text():
    assert errors.from_response("GET /", 404, b"404 page not found\n").message == "404 page not found"


def answer(status, message, reason=""):
    return errors.from_response("GET /", status, json.dumps({"reason": reason, "message": message}).encode())


@pytest.mark.parametrize(
    ("status", "message"),
    [
        *[(status, DENIAL) for status in (400, 401, 404, 409, 418, 429, 500, 503)],
        (500, 'admission webhook "a.test" denied the request: failed calling webhook "b.test"'),
        (401, "pods \"a\" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no"),
        (429, "Cannot evict pod as it would violate the pod's disruption budget."),
        (429, "[limit reached on type Namespace for key timeout, limit reached on type Server for key ]"),
        (500, "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support."),
        (500, "pod tolerations (possibly merged with namespace default tolerations) conflict with its x whitelist"),
        (500, "json: cannot unmarshal object into Go value of type []v1.Toleration"),
        (500, "timeout annotations' node label selectors conflict"),
        (500, "invalid selector: [a]"),
        (500, '<nil>: Invalid value: "a b": name part must consist of alphanumeric characters'),
        (500, "insufficient quota to match these scopes: [{PriorityClass In [system-node-critical]}]"),
        (500, "Internal error occurred: failed to allocate a nodePort: range is full"),
        (500, "Internal error occurred: add operation does not apply: doc is missing path"),
        (500, "resourceVersion should not be set on objects to be created"),
        (500, "etcdserver: request is too large"),
    ],
)
def test_a_known_refusal_counts_whatever_its_code(status, message):
    assert type(answer(status, message)) is errors.Refused


def test_a_denial_with_403_is_still_forbidden():
    assert type(answer(403, DENIAL)) is errors.Forbidden


@pytest.mark.parametrize(
    ("status", "reason", "message", "kind"),
    [
        (500, "InternalError", "Internal error occurred: nil pointer dereference", "UnknownServerError"),
        (500, "", "", "UnknownServerError"),
        (500, "", f"cannot list: {DENIAL[:45]}", "UnknownServerError"),
        (429, "", "slow down", "ServerError"),
        (500, "ServerTimeout", 'No API token found for service account "default"', "ServerError"),
        (500, "", "Internal error occurred: failed to allocate a serviceIP: etcdserver: no leader", "ServerError"),
        (
            500,
            "",
            'failed to convert live object: conversion webhook for a failed: Post "b": no route',
            "WebhookUnavailable",
        ),
    ],
)
def test_a_server_fault_is_never_a_refusal(status, reason, message, kind):
    error = answer(status, message, reason)
    assert (type(error).__name__, isinstance(error, errors.Refused)) == (kind, False)


@pytest.mark.parametrize(
    "message",
    [
        "failed to create typed patch object: .spec.timeout: field not declared in schema",
        'failed to create typed patch object (a/b; apps/v1, Kind=Deployment): .env: duplicate entries for key [n="A"]',
        "failed to create typed live object (a/b; /v1, Kind=Service): .spec.ports: duplicate entries for key",
        "failed to create manager for existing fields: failed to convert new object (/v1, Kind=Pod) to smd typed: x",
        "failed to convert new object (a/b; /v1, Kind=Pod) to proper version: unable to convert unstructured object",
    ],
)
def test_what_server_side_apply_cannot_read_has_its_own_type(message):
    error = answer(500, message)
    assert type(error) is errors.UnfitForServerSideApply
    assert not isinstance(error, errors.Refused | errors.ServerError)


@pytest.mark.parametrize(
    ("message", "tries"),
    [("failed to create typed patch object: x", 1), ("a panic", 7), ("etcdserver: leader changed", 21)],
)
def test_only_passing_trouble_is_retried_for_long(tmp_path, monkeypatch, message, tries):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.crt")
    client, sent = api.Api(Endpoint("https://127.0.0.1:1", tmp_path / "ca.crt")), []

    def send_once(*request):
        sent.append(request)
        raise answer(500, message) if len(sent) <= 20 else answer(404, "")

    monkeypatch.setattr(client, "send_once", send_once)
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(errors.ApiError):
        client.send("GET", "/")
    assert len(sent) == tries


@pytest.mark.parametrize(("status", "pauses", "kinds"), [(429, [7], ["Widget"]), (503, [], [])])
def test_a_busy_group_is_asked_again_when_it_says_and_a_dead_one_is_not(tmp_path, monkeypatch, status, pauses, kinds):
    served = {"resources": [{"name": "widgets", "kind": "Widget", "namespaced": True}]}
    answers = [
        urllib3.HTTPResponse(b"not now", {"Retry-After": "7"}, status),
        urllib3.HTTPResponse(json.dumps(served).encode(), status=200),
    ]
    transport, slept = SimpleNamespace(urlopen=lambda *_, **__: answers.pop(0)), []
    monkeypatch.setattr("time.sleep", slept.append)
    discovery = Discovery(api.Api(Endpoint("https://a.test", tmp_path), transport=transport))
    assert ([resource.kind for resource in discovery.served_by("example.test/v1")], slept) == (kinds, pauses)


def test_a_kind_is_one_key_whatever_discovery_adds_to_it():
    served = Discovery(FakeCluster().api).resolve("pod")
    assert served.verbs
    assert {PODS: "watched"}.get(served) == "watched"
