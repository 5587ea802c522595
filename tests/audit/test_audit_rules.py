import json

import pytest
from builders import deployment, thing
from project import REPOSITORY

from pytest_opregress.audit.baseline import Baseline
from pytest_opregress.audit.releases import namespace_for, watches_everywhere
from pytest_opregress.errors import InputError
from pytest_opregress.reports import audit_table
from pytest_opregress.reports.sarif import sarif_report
from pytest_opregress.results.findings import AuditDetails
from pytest_opregress.results.result import FindingResult, Result

STORED = (REPOSITORY / "tests/stored/baseline-1.yaml").read_text()
WINDOWS = ("windows-node", "operator", "deployment/manager", "WrongNode")
FAULT = "not confined to kubernetes.io/os=linux"


def finding(workload, standing="advisory", summary="bad", universal=False, faults=(FAULT,)):
    details = AuditDetails(
        standing=standing, namespace="operator", faults=faults, universal=universal, reason="", file="a", line=1
    )
    texts = {"subject": workload, "workload": workload, "summary": summary, "hint": "mend it", "text": ""}
    return FindingResult(cause="WrongNode", audit=details, **texts)


def result(shape, *findings, verdict="skipped", **keys):
    header = {
        "test": shape,
        "kind": "audit",
        "scenario": shape,
        "variant": "",
        "version": "1.34",
        "backend": "",
        "rerun": "",
    }
    return Result(**header, verdict=verdict, findings=findings, **keys)


def binding(name, namespace):
    return thing(
        "RoleBinding",
        "b",
        namespace="kube-system",
        subjects=[{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    )


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], None),
        ([binding("prometheus", "monitoring"), thing("ConfigMap", "dashboard", namespace="monitoring")], None),
        ([binding("op", "REPLACE_NAMESPACE")], None),
        ([binding("op", "subject")], "subject"),
        ([binding("op", "subject"), thing("Namespace", "brought")], "brought"),
        ([thing("Namespace", "brought"), thing("ServiceAccount", "op", namespace="account")], "account"),
        ([thing("ServiceAccount", "op", namespace="account"), deployment("other", namespace="workload")], "workload"),
    ],
)
def test_the_surest_clue_names_the_namespace(others, expected):
    assert namespace_for([deployment("op", serviceAccountName="op"), *others]) == expected


@pytest.mark.parametrize(
    ("kind", "container", "expected"),
    [
        ("ClusterRoleBinding", {"env": [{"name": "WATCH_NAMESPACE", "value": ""}]}, True),
        ("ClusterRoleBinding", {"env": [{"name": "WATCH_NAMESPACE", "valueFrom": {}}]}, False),
        ("ClusterRoleBinding", {"args": ["--namespace=mine"]}, False),
        ("RoleBinding", {}, False),
    ],
)
def test_samples_are_kept_apart_only_if_the_operator_watches_everywhere(kind, container, expected):
    role = thing("ClusterRole", "op", rules=[{"apiGroups": ["a.test"], "verbs": ["list"]}])
    objects = [role, thing(kind, "op", roleRef={"name": "op"}), deployment("op", container=container)]
    assert (watches_everywhere(objects, {"a.test"}), watches_everywhere(objects, {"b.test"})) == (expected, False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_stored_baseline_opens_and_updates_however_it_was_saved(tmp_path, encoding, newline):
    (file := tmp_path / "a.yaml").write_text(STORED, encoding=encoding, newline=newline)
    baseline = Baseline(file, may_be_new=False)
    assert baseline.accepting(WINDOWS, [FAULT]).reason == "Windows nodes are not supported."
    assert baseline.accepting(WINDOWS, [FAULT, "a new fault"]) is None
    assert baseline.accepting(("wiring", "", "clusterrolebinding/manager", "Mismatch"), ["anything"])
    baseline.update([result("windows-node", finding("deployment/manager")), result("wiring", is_blocked=True)])
    assert file.read_text(encoding=encoding) == STORED
    baseline.update([result("windows-node", finding("deployment/other"), unjudged=["deployment/manager"])])
    assert file.read_text().startswith(STORED)


def test_an_update_keeps_comments_and_lends_no_reason(tmp_path):
    def entry(name, *lines):
        return ["- shape: windows-node", "  namespace: operator", f"  workload: {name}", "  cause: WrongNode", *lines]

    stays = [
        "# About b.",
        *entry("b", "  faults:", "  - one # why", "  # About the reason.", "  reason: >-", "    long"),
    ]
    before = ["accepted:", *entry("a", "  reason: old"), *stays[:7], "  - two", *stays[7:], "version: 1"]
    (file := tmp_path / "a.yaml").write_text("\n".join(before))
    Baseline(file, may_be_new=False).update([result("windows-node", finding("b", faults=["one", "three"]))])
    new = entry("b", "  faults:", "  - three", "  reason: ''")
    assert file.read_text().splitlines() == ["accepted:", *stays, *new, "version: 1"]


def test_a_baseline_that_cannot_be_edited_by_line_is_left_alone(tmp_path):
    text = '{"accepted": [{"shape": "drain", "workload": "a", "cause": "Rejected", "reason": "mine"}]}'
    (file := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match="was not updated"):
        Baseline(file, may_be_new=False).update([result("windows-node", finding("b"))])
    assert file.read_text() == text


@pytest.mark.parametrize("text", ["", "# Nothing yet.\n", "version: 1\naccepted:\n", "accepted: []"])
def test_an_empty_baseline_can_be_filled(tmp_path, text):
    (file := tmp_path / "a.yaml").write_text(text)
    faults = ["no", "a: b # c", "1.10", "é [x]"]
    Baseline(file, may_be_new=False).update([result("windows-node", finding("deployment/manager", faults=faults))])
    assert Baseline(file, may_be_new=False).accepting(WINDOWS, faults)
    assert "{" not in file.read_text()


@pytest.mark.parametrize(
    ("text", "words"), [("version: 2", "upgrade"), ("- a", "mapping"), ("\naccepted: [{shape: a}]", ":2: ")]
)
def test_a_bad_baseline_is_refused(tmp_path, text, words):
    (file := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        Baseline(file, may_be_new=True)


def test_sarif_leaves_out_what_is_accepted_and_lets_github_tell_the_findings_of_one_line_apart():
    found = [finding("a", "failing"), finding("b"), finding("c", "accepted")]
    (run,) = json.loads(sarif_report([result("shape", *found, bugs=["https://example.test/1"])]))["runs"]
    assert [item["level"] for item in run["results"]] == ["error", "warning"]
    assert len({item["partialFingerprints"]["primaryLocationLineHash"] for item in run["results"]}) == 2


def test_the_table_starts_with_what_fails_and_folds_advice():
    results = [
        result("1-fine", verdict="verified"),
        result("2-idle", explanation="not judged: why"),
        result("3-advice", finding("a", universal=True), finding("b", summary="worse", universal=True)),
        result("4-some", *map(finding, "abcd")),
        result(
            "5-broken",
            finding("a", "failing"),
            finding("b", "failing", "other"),
            finding("c", "accepted"),
            verdict="regressed",
        ),
    ]
    assert [row[:3] for row in audit_table.rows(results)] == [
        ("5-broken", "a", "WrongNode: bad"),
        ("5-broken", "b", "WrongNode: other"),
        ("3-advice (advisory)", "every workload", "WrongNode: bad (and the like)"),
        ("4-some (advisory)", "a, b, 2 more", "WrongNode: bad"),
        ("5-broken", "-", "1 accepted by the baseline"),
        ("2-idle", "-", "not judged: why"),
        ("1-fine", "-", "ok"),
    ]
