"""Whether an operator copes with a cluster that has another DNS domain, or a great many objects."""

import base64
import json
import re
from collections.abc import Iterator

from pytest_opregress.audit.attribution import Attributed
from pytest_opregress.audit.behaviour.driver import NotJudged, SampleDriver
from pytest_opregress.audit.behaviour.expectations import expect_object, selector_of
from pytest_opregress.kube.diffs import FieldPath, Named, content_of, format_path
from pytest_opregress.kube.objects import Object, containers_of, title_of
from pytest_opregress.kube.pod_rules import memory_limit_of
from pytest_opregress.redaction.redactor import HIDDEN
from pytest_opregress.results.findings import Cause, Finding
from pytest_opregress.scenario.cluster import DEFAULT_DOMAIN

BULK_COUNT, BULK_BYTES = 1000, 50_000
_BULK_NAMESPACES = ("others-1", "others-2")
_DEFAULT_DOMAIN = re.compile(rf"(?<![\w-]){re.escape(DEFAULT_DOMAIN)}(?![\w-])")


def name_domain(driver: SampleDriver) -> Iterator[Attributed]:
    """A sample that has the usual domain, if only as its CRD's default, is given this one, as its user would do."""
    domain = driver.context.cluster.request.cluster.dns_domain
    if not driver.samples:
        raise NotJudged("the server takes none of the samples")
    made = driver.create(driver.samples)
    specs = [json.dumps((driver.read(sample) or sample).get("spec", {})) for sample in driver.samples]
    if any(map(_DEFAULT_DOMAIN.search, specs)):
        driver.clear()
        told = [json.loads(_DEFAULT_DOMAIN.sub(domain, spec)) for spec in specs]
        made = driver.create([sample | {"spec": spec} for sample, spec in zip(driver.samples, told, strict=True)])
    if not made:
        raise NotJudged("the operator makes nothing of the samples")
    for obj in made.values():
        texts = dict(_texts(_readable(obj)))
        paths = [path for path, text in texts.items() if _DEFAULT_DOMAIN.search(text)]
        # An object that has both, such as a certificate, serves either cluster.
        if paths and not any(domain in text for text in texts.values()):
            finding = Finding(
                Cause.MISMATCH,
                "",
                f"the cluster's DNS domain is {domain}, and {title_of(obj)} names {DEFAULT_DOMAIN}",
                tuple(f"in {format_path(path)}" for path in paths[:5]),
                "write NAME.NAMESPACE.svc with no domain, or let users set the domain",
                brief=f"it names {DEFAULT_DOMAIN}",
            )
            yield driver.report(obj, finding, _expect_no_domain(obj, paths[0]))


def _readable(obj: Object) -> Object:
    content = content_of(obj)
    if obj["kind"] != "Secret":
        return content
    data = {key: base64.b64decode(value or "").decode(errors="replace") for key, value in obj.get("data", {}).items()}
    return content | {"data": data}


def _texts(value: object, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            is_named = isinstance(item, dict) and isinstance(item.get("name"), str)
            yield from _texts(item, (*path, Named(item["name"]) if is_named else index))
    elif isinstance(value, str):
        yield path, value


def _expect_no_domain(obj: Object, path: FieldPath) -> Object:
    if obj["kind"] == "Secret" and path[0] == "data":  # The export leaves out a step with a hidden value.
        return expect_object(obj, matches={"data": {path[1]: HIDDEN}})
    return expect_object(obj, cel=f"!{selector_of(path)}.contains({json.dumps(DEFAULT_DOMAIN)})")


def outgrow(driver: SampleDriver) -> Iterator[Attributed]:
    """The operator is restarted afterwards, since its first list of a kind takes the most memory."""
    images = driver.context.images
    if not any(
        memory_limit_of(operator.template, container) and images.spec_of(container["image"]).is_sandboxed
        for operator in driver.operators()
        for container in containers_of(operator.template)
    ):
        raise NotJudged("no container of the operator runs in a sandbox with a memory limit", is_blocked=False)
    driver.create(driver.samples)  # Many operators cache a kind only once a sample has made them read one.
    driver.note_faults()
    if any(found.finding.cause is Cause.CRASHED for found in driver.faults):
        driver.faults = []
        raise NotJudged("the operator crashes even on a small cluster")
    driver.is_spoiled = True
    obstacle = None
    try:
        for namespace in _BULK_NAMESPACES:
            count = BULK_COUNT // len(_BULK_NAMESPACES)
            driver.perform({"apply": {"objects": _bulk(), "namespace": namespace, "repeat": count}})
        driver.rest()
        driver.note_faults()  # The restart would wipe out the signs of a kill.
        driver.restart_operators()
    except NotJudged as error:
        obstacle = error
    driver.note_faults()
    crashes = [found for found in driver.faults if found.finding.cause is Cause.CRASHED]
    driver.faults = []
    if obstacle and not crashes:
        raise obstacle
    yield from crashes


def _bulk() -> list[Object]:
    blob, metadata = {"filler": "x" * BULK_BYTES}, {"name": "unrelated"}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": blob},
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": blob},
    ]
