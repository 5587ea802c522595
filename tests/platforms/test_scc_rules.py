"""SCC admission's rules. `make test-scc` compares release 4.20 with OpenShift's library; these cover the rest too."""

import copy

import pytest

from pytest_opregress.kube.objects import name_of
from pytest_opregress.platforms.openshift.scc import admission
from pytest_opregress.platforms.openshift.scc import defaulting as ranges
from pytest_opregress.platforms.openshift.scc import validation as writing
from pytest_opregress.platforms.openshift.scc.admission import Admitted, NotAdmitted, in_trial_order, least_scc, points
from pytest_opregress.platforms.openshift.scc.defaults import default_rights, default_sccs

NAMESPACE = {"metadata": {"name": "shop", "annotations": ranges.range_allocation(75)}}
PREFIX = "unable to validate against any security context constraint: "
RUNTIME_DEFAULT = {"seccompProfile": {"type": "RuntimeDefault"}}


def pod(container=None, context=None, annotations=None, **spec):
    containers = [{"name": "main"} | ({"securityContext": container} if container else {})]
    return {
        "metadata": {"name": "web"} | ({"annotations": annotations} if annotations else {}),
        "spec": {"securityContext": context or {}, "containers": containers, **spec},
    }


def scc(**fields):
    strategies = {"runAsUser": {"type": "RunAsAny"}, "seLinuxContext": {"type": "RunAsAny"}}
    return {"metadata": {"name": "own"}} | strategies | fields


def admit(subject, *granted, release=20, namespace=NAMESPACE, extra=(), **options):
    def grantee(candidate):
        return "serviceaccount" if name_of(candidate) in (granted or ["restricted-v2"]) else None

    sccs = default_sccs(release) + [writing.with_defaults(each) for each in extra]
    return admission.admit(subject, namespace, sccs, grantee, release, **options)


def test_a_plain_pod_gets_the_namespaces_identity_and_is_not_itself_changed():
    plain = pod()
    admitted = admit(plain)
    assert plain == pod()
    assert admitted.pod == pod(
        {
            "runAsUser": 1000750000,
            "runAsNonRoot": True,
            "capabilities": {"drop": ["ALL"]},
            "allowPrivilegeEscalation": False,
        },
        {"fsGroup": 1000750000, "seLinuxOptions": {"level": "s0:c27,c24"}, **RUNTIME_DEFAULT},
        {
            "openshift.io/scc": "restricted-v2",
            "security.openshift.io/validated-scc-subject-type": "serviceaccount",
            "seccomp.security.alpha.kubernetes.io/pod": "runtime/default",
        },
    )


def test_a_refusal_reads_like_one_from_a_real_cluster():
    # The pod, the grants and the order of entries are from a public bug report about Nessie on OpenShift.
    refused = admit(
        pod({"runAsUser": 10000}, {"fsGroup": 10001, **RUNTIME_DEFAULT}), "anyuid", "restricted-v2", release=18
    )
    unusable = ["restricted", "nonroot-v2", "nonroot", "hostmount-anyuid", "hostmount-anyuid-v2", "hostnetwork-v2"]
    entries = [
        "pod.metadata.annotations[seccomp.security.alpha.kubernetes.io/pod]: Forbidden: seccomp may not be set",
        "pod.metadata.annotations[container.seccomp.security.alpha.kubernetes.io/main]: Forbidden: "
        "seccomp may not be set",
        "provider restricted-v2: .spec.securityContext.fsGroup: Invalid value: []int64{10001}: "
        "10001 is not an allowed group",
        "provider restricted-v2: .containers[0].runAsUser: Invalid value: 10000: "
        "must be in the ranges: [1000750000, 1000759999]",
        *(f'provider "{name}": Forbidden: not usable by user or serviceaccount' for name in unusable),
    ]
    assert refused.message.startswith(f"{PREFIX}[{', '.join(entries)}, ")


def test_values_are_printed_as_json_from_4_21():
    message = admit(pod(context={"supplementalGroups": [1, 2]}), "restricted-v3", release=21).message
    assert "supplementalGroups: Invalid value: [1,2]: 2 is not an allowed group" in message
    assert "hostUsers: Invalid value: null: Host Users must be set to false" in message


def test_rights_are_looked_up_only_as_needed_and_once():
    def asked_about(subject, granted):
        asked = []

        def grantee(candidate):
            asked.append(name_of(candidate))
            return "user" if name_of(candidate) == granted else None

        admission.admit(subject, NAMESPACE, default_sccs(20), grantee, 20)
        return asked

    assert asked_about(pod(context=RUNTIME_DEFAULT), "restricted-v2") == ["restricted-v2"]
    assert asked_about(pod({"privileged": True}), "privileged") == ["privileged"]
    assert sorted(asked_about(pod(), None)) == sorted(map(name_of, default_sccs(20)))


def test_the_validating_pass_refuses_a_sidecar_that_came_after_the_defaults():
    admitted = admit(pod()).pod
    assert admit(admitted, may_mutate=False) == Admitted(admitted, "restricted-v2")
    admitted["spec"]["containers"].append({"name": "sidecar"})
    assert isinstance(admit(admitted, may_mutate=False), NotAdmitted)


def test_an_update_gets_defaults_only_in_ephemeral_containers():
    admitted = admit(pod()).pod
    admitted["spec"]["ephemeralContainers"] = [{"name": "debugger"}]
    assert isinstance(admit(admitted, is_update=True), NotAdmitted)
    updated = admit(admitted, is_update=True, subresource="ephemeralcontainers").pod
    assert updated["spec"]["ephemeralContainers"][0]["securityContext"]["runAsUser"] == 1000750000


@pytest.mark.parametrize(
    ("change", "ignored"),
    [
        ({"finalizers": ["a"], "ownerReferences": [{"name": "b"}], "managedFields": [{}]}, True),
        ({"annotations": {"k8s.ovn.org/pod-networks": "{}"}}, True),
        ({"annotations": {"other": ""}}, False),
        ({"labels": {"a": "b"}}, False),
    ],
)
def test_which_updates_are_ignored(change, ignored):
    new = pod()
    new["metadata"] |= change
    assert admission.is_update_ignored(pod(), new) is ignored


def test_the_required_scc_is_the_only_candidate_and_cannot_change():
    pinned = pod(annotations={"openshift.io/required-scc": "restricted-v2"})
    assert admit(pinned, "anyuid", "restricted-v2", release=13).scc == "anyuid"
    assert admit(pinned, "anyuid", "restricted-v2", release=14).scc == "restricted-v2"
    assert admit(pinned, "anyuid").message.endswith(
        ': provider "restricted-v2": Forbidden: not usable by user or serviceaccount'
    )
    assert admission.changes_required_scc(pinned, pinned) is None
    assert "invalid change" in admission.changes_required_scc(pinned, pod())


@pytest.mark.parametrize(
    ("subject", "since"),
    [
        (pod(context={"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start"}]}), 9),
        (pod({"privileged": True}, os={"name": "windows"}), 11),
        (pod(volumes=[{"ephemeral": {}}]), 12),
        (pod(volumes=[{"csi": {}}]), 13),
        (pod(context={"sysctls": [{"name": "net.ipv4.tcp_fin_timeout"}]}), 16),
        (pod(volumes=[{"image": {}}]), 20),
        (pod(context={"sysctls": [{"name": "net.ipv4.tcp_rmem"}]}), 21),
    ],
)
def test_the_release_from_which_restricted_admits(subject, since):
    admitting = [each for each in range(7, 24) if isinstance(admit(subject, "restricted", release=each), Admitted)]
    assert admitting == list(range(since, 24))


def test_older_releases_add_less():
    assert admit(pod(), "restricted", release=10).pod["spec"]["containers"][0]["securityContext"].keys() == {
        "runAsUser",
        "capabilities",
    }
    assert admission.SUBJECT_TYPE not in admit(pod(), release=19).pod["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("subject", "least"),
    [
        (pod(), "restricted-v2"),
        (pod({"runAsUser": 1000}), "nonroot-v2"),
        (pod({"runAsUser": 1000}, hostUsers=False), "restricted-v3"),
        (pod({"runAsUser": 0}), "anyuid"),
        (pod({"runAsUser": 0}, RUNTIME_DEFAULT), "privileged"),
        (pod(volumes=[{"hostPath": {}}]), "hostmount-anyuid"),
        (pod(hostNetwork=True), "hostnetwork-v2"),
        (pod(hostPID=True), "hostaccess"),
        (pod({"runAsUser": 0}, annotations={"openshift.io/required-scc": "restricted-v2"}), None),
        (pod(os={"name": "windows"}), None),
    ],
)
def test_the_least_scc(subject, least):
    assert least_scc(subject, NAMESPACE, default_sccs(20), 20) == least


def test_the_default_sccs_in_trial_order():
    assert [(name_of(each), points(each, 20)) for each in in_trial_order(default_sccs(20), 20)] == [
        ("anyuid", 154950),
        ("restricted-v2", 132010),
        ("restricted-v3", 132010),
        ("restricted", 134800),
        ("nested-container", 135020),
        ("nonroot-v2", 142010),
        ("nonroot", 144800),
        ("hostmount-anyuid", 254950),
        ("hostmount-anyuid-v2", 284950),
        ("hostnetwork-v2", 1332010),
        ("hostnetwork", 1334800),
        ("hostaccess", 1434800),
        ("privileged", 3089000),
    ]


@pytest.mark.parametrize(
    ("release", "count", "for_everyone"),
    [
        (10, 7, ["restricted"]),
        (11, 10, ["restricted-v2"]),
        (17, 11, ["restricted-v2"]),
        (20, 13, ["restricted-v2", "restricted-v3"]),
    ],
)
def test_what_a_new_cluster_has(release, count, for_everyone):
    sccs, rights = default_sccs(release), default_rights(release)
    roles = {name_of(each): each["rules"][0]["resourceNames"][0] for each in rights if "rules" in each}
    bound = [roles[each["roleRef"]["name"]] for each in rights if "roleRef" in each]
    assert bound + [name_of(each) for each in sccs if "system:authenticated" in each["groups"]] == for_everyone
    assert len(sccs) == count
    assert all(writing.with_defaults(each) == each and not writing.scc_faults(each) for each in sccs)


def test_blocks_and_levels():
    assert ranges.range_allocation(65) == {
        "openshift.io/sa.scc.uid-range": "1000650000/10000",
        "openshift.io/sa.scc.supplemental-groups": "1000650000/10000",
        "openshift.io/sa.scc.mcs": "s0:c26,c0",
    }
    pairs = [f"s0:c{higher},c{lower}" for higher in range(100) for lower in range(higher)][::5]
    assert [ranges.range_allocation(number)[ranges.MCS] for number in range(len(pairs))] == pairs
    assert ranges.range_allocation(ranges.BLOCKS - 1)[ranges.UID_RANGE] == "1999990000/10000"
    with pytest.raises(ValueError, match="no block 100000"):
        ranges.range_allocation(ranges.BLOCKS)


def test_a_namespace_without_usable_ranges_refuses_every_pod():
    namespace = copy.deepcopy(NAMESPACE)
    namespace["metadata"]["annotations"][ranges.UID_RANGE] = "many"
    assert "configure SCC restricted-v2: expected integer" in admit(pod(), "privileged", namespace=namespace).message
    del namespace["metadata"]["annotations"][ranges.MCS]
    assert admit(pod(), "privileged", namespace=namespace).message.endswith(f"unable to find annotation {ranges.MCS}")


def test_an_incomplete_scc_refuses_pods_that_have_no_right_to_it():
    refused = admit(pod(), extra=[scc(runAsUser={"type": "MustRunAs"})])
    assert refused == NotAdmitted("error creating provider for SCC own in namespace shop: MustRunAs requires a UID")


@pytest.mark.parametrize(
    ("name", "level", "exempt"),
    [("default", "", True), ("shop", "1", True), ("shop", "2", False), ("openshift-operators", "", False)],
)
def test_exempt_namespaces(name, level, exempt):
    assert admission.is_exempt({"metadata": {"name": name, "labels": {"openshift.io/run-level": level}}}) is exempt


@pytest.mark.parametrize(
    ("listed", "allows_host_path", "stored"),
    [
        (None, True, ["*"]),
        ([], True, ["hostPath"]),
        ([], False, ["none"]),
        (["secret", "hostPath", "nfs"], False, ["nfs", "secret"]),
        (["secret"], True, ["hostPath", "secret"]),
    ],
)
def test_the_host_path_switch_overrules_the_list(listed, allows_host_path, stored):
    assert writing.with_defaults(scc(volumes=listed, allowHostDirVolumePlugin=allows_host_path))["volumes"] == stored


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"runAsUser": None}, 'runAsUser.type: Invalid value: "": invalid strategy type.  Valid values are MustRunAs,'),
        ({"seLinuxContext": {"type": "Any"}}, 'seLinuxContext.type: Invalid value: "Any": invalid strategy type'),
        ({"runAsUser": {"type": "MustRunAs", "uid": -1}}, "uid cannot be negative"),
        ({"priority": -1}, "priority cannot be negative"),
        ({"fsGroup": {"type": "MustRunAsRange"}}, 'fsGroup.type: Unsupported value: "MustRunAsRange"'),
        ({"fsGroup": {"ranges": [{"min": -1}]}}, "fsGroup.ranges[0].min: Invalid value: -1"),
        ({"supplementalGroups": {"ranges": [{"min": 2, "max": 1}]}}, "min cannot be greater than max"),
        ({"allowedCapabilities": ["KILL"], "requiredDropCapabilities": ["KILL"]}, "listed in allowedCapabilities"),
        ({"allowedCapabilities": ["*"], "requiredDropCapabilities": ["KILL"]}, "must be empty"),
        ({"allowPrivilegeEscalation": False, "defaultAllowPrivilegeEscalation": True}, "Cannot set Default"),
        ({"volumes": ["none", "secret"]}, "no other values are allowed"),
        ({"volumes": ["secret"], "allowedFlexVolumes": [{"driver": "d"}]}, "no flex volumes are allowed"),
        ({"allowedFlexVolumes": [{}]}, "must specify a driver"),
        ({"forbiddenSysctls": [""]}, "empty sysctl not allowed"),
        ({"forbiddenSysctls": ["net.*.a"]}, "match regex"),
        ({"forbiddenSysctls": ["*", "net.a"]}, "must not specify other sysctls"),
        ({"allowedUnsafeSysctls": ["net.a*"], "forbiddenSysctls": ["net.*"]}, "allowedUnsafeSysctls[0]: Invalid"),
        ({"allowedUnsafeSysctls": ["net.*"], "forbiddenSysctls": ["net.a"]}, "forbiddenSysctls[0]: Invalid"),
        ({"runAsUser": "RunAsAny"}, "runAsUser in body must be of type object"),
        ({"volumes": [None]}, "volumes[0] in body must be of type string"),
        ({"allowHostPID": "false"}, "allowHostPID in body must be of type boolean"),
        ({"fsGroup": {"ranges": [{"min": True}]}}, "fsGroup.ranges[0].min in body must be of type integer"),
    ],
)
def test_an_scc_that_cannot_be_stored(fields, fault):
    [found] = writing.scc_faults(writing.with_defaults(scc(**fields)))
    assert fault in found
