"""The SecurityContextConstraints of a new cluster, and the namespace ranges that they draw on."""

import zlib

from pytest_opregress.cluster.admission_hooks import Consent, Denial, Hook, writes_of
from pytest_opregress.cluster.platform import PlatformHost
from pytest_opregress.kube.api import Api
from pytest_opregress.kube.crds import create_at_once
from pytest_opregress.kube.errors import ApiError
from pytest_opregress.kube.objects import Object, annotations_of, name_of, with_annotations
from pytest_opregress.kube.resources import NAMESPACES, Resource
from pytest_opregress.platforms.openshift.release import release_of
from pytest_opregress.platforms.openshift.scc import defaults, ranges, writing

SCCS = Resource(
    "security.openshift.io/v1", "SecurityContextConstraints", "securitycontextconstraints", False, short_names=("scc",)
)


def install(host: PlatformHost) -> None:
    """The kind must be served already."""
    client, api = host.client, host.client.api
    host.add_hook(Hook("scc-defaults", writes_of(SCCS.group, SCCS.plural), _complete_scc))
    host.add_hook(Hook("namespace-ranges", writes_of("", NAMESPACES.plural), _allocate_ranges))
    # The server learns of its webhooks in order, so the last one shows that both are in force.
    client.round_trips.require(lambda: _are_ranges_allocated(api), "the namespace ranges of OpenShift")
    for namespace in api.items(NAMESPACES):
        api.patch(NAMESPACES, namespace, {})
    release = release_of(client.version)
    for scc in defaults.default_sccs(release):
        create_at_once(api, SCCS, scc)
    for right in defaults.default_rights(release):
        api.create(Resource(right["apiVersion"], right["kind"], f"{right['kind'].lower()}s", False), right)


def _complete_scc(request: Object) -> Consent | Denial:
    scc = writing.with_defaults(request["object"])
    if faults := writing.faults(scc):
        return Denial(f'{SCCS.kind} "{name_of(scc)}" is invalid: {", ".join(faults)}', code=422)
    return Consent(scc)


def _allocate_ranges(request: Object) -> Consent:
    """The block follows from the name, so a refusal reads the same on every run."""
    namespace = request["object"]
    if ranges.UID_RANGE in annotations_of(namespace):
        return Consent()
    # The first block is left out, since manifests that were copied from a cluster can name its first id.
    block = 1 + zlib.crc32((request.get("name") or request["uid"]).encode()) % (ranges.BLOCKS - 1)
    return Consent(with_annotations(namespace, ranges.allocation(block)))


def _are_ranges_allocated(api: Api) -> bool:
    try:
        probe = api.create(NAMESPACES, {"metadata": {"generateName": "probe-"}}, dryRun="All")
    except ApiError:
        return False
    return ranges.UID_RANGE in annotations_of(probe)
