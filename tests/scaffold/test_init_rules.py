"""What --scenario-init works out from a project's files."""

import pytest
from builders import deployment, thing, widget, widget_crd
from charts import chart

from pytest_opregress.audit.export import images_block
from pytest_opregress.errors import HarnessError
from pytest_opregress.redaction.redactor import Redactor
from pytest_opregress.scaffold.expectations import expectation_for, sample_named_by
from pytest_opregress.scaffold.project import Project, find_operator
from pytest_opregress.scenario.images import ImageSpec

DOCKERFILE = """\
ARG NAME=op
FROM --platform=$BUILDPLATFORM golang:1.25 AS Builder
ENV CGO_ENABLED=0
RUN go build -o /out/${NAME} \\
    # a comment within the command
    -ldflags "-s -w" cmd/op/main.go && echo done
FROM scratch AS base
user 1000:1000
FROM base
WORKDIR /app
COPY --from=builder /out/$NAME .
COPY --chown=1000 assets assets
COPY --from=builder /out/templates /templates
RUN python <<"EOF"
from os import path
EOF
ENV MODE fast
ENTRYPOINT ["./op", "run"]
CMD ["--all"]
"""


@pytest.fixture
def project_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(dockerfile, *files):
        (tmp_path / "Dockerfile").write_bytes(dockerfile if isinstance(dockerfile, bytes) else dockerfile.encode())
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text("#!/bin/sh")
        return Project.around(tmp_path / "charts/op")

    return write


@pytest.mark.parametrize("content", [DOCKERFILE, DOCKERFILE.replace("\n", "\r\n").encode("utf-8-sig")])
def test_the_dockerfile_tells_how_the_binary_is_built_and_run(project_with, tmp_path, content):
    project = project_with(content, "go.mod", "cmd/op/main.go", "main.go", "assets/a")
    binary = project.binary_path()
    assert project.build_command(binary) == "CGO_ENABLED=0 go build -o bin/manager ./cmd/op"
    spec = project.binary(binary).image_in([deployment("op")])[1]
    assert spec.files == {"/app/op": binary, "/app/assets": tmp_path / "assets"}
    assert (spec.entrypoint, spec.user, spec.workdir) == (["/app/op", "run", "--all"], "1000:1000", "/app")
    assert [gap.split(":")[0] for gap in project.gaps_in_the_image()] == [
        *("The image also holds /templates", "The Dockerfile's ENV is not set for the operator")
    ]
    with_arguments = deployment("op", container={"args": ["--one"]})
    assert project.binary(binary).image_in([with_arguments])[1].entrypoint == ["/app/op", "run"]


@pytest.mark.parametrize(
    ("dockerfile", "files", "binary"),
    [
        ('FROM a\nARG V=x\nCOPY out/${V}/op /op\nENTRYPOINT ["/op"]', [], "out/x/op"),
        ('FROM a\nARG ARCH\nCOPY out/op_${ARCH} /op\nENTRYPOINT ["/op"]', ["go.mod", "main.go"], "bin/manager"),
        ('FROM a\nCOPY op.py /\nENTRYPOINT ["python", "/op.py"]', ["op.py"], None),
        ('FROM a\nCOPY start /\nENTRYPOINT ["/start"]', ["start", "go.mod", "main.go"], "bin/manager"),
        ("", ["go.mod"], None),
    ],
)
def test_where_the_binary_is(project_with, tmp_path, dockerfile, files, binary):
    assert project_with(dockerfile, *files).binary_path() == (binary and tmp_path / binary)


def test_the_operator_is_never_picked_from_several(tmp_path):
    with pytest.raises(HarnessError, match="there is no config/default, chart or bundle"):
        find_operator(tmp_path)
    first = chart(tmp_path / "charts/a")
    chart(first / "charts/dependency")
    assert find_operator(tmp_path) == first
    chart(tmp_path / "charts/b")
    with pytest.raises(HarnessError, match=r"could be any of .*charts/a, .*charts/b: add --audit-operator"):
        find_operator(tmp_path)


def crd(kind, **properties):
    made = widget_crd()
    made["spec"]["names"]["kind"] = kind
    made["spec"]["versions"][0]["schema"] = {"openAPIV3Schema": {"type": "object", "properties": properties}}
    return made


CREATES = thing("Role", "op", rules=[{"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": ["*"]}])
STATUS, SCALED = {"properties": {"phase": {}}}, {"properties": {"server": {"properties": {"replicas": {}}}}}


@pytest.mark.parametrize(
    ("objects", "controlled", "expected"),
    [
        ([crd("Widget"), CREATES], set(), "pods"),
        ([crd("Widget"), CREATES], {"Removed"}, "pods"),
        ([crd("Widget", spec=SCALED), crd("Other"), CREATES], set(), "pods"),
        ([crd("Widget", spec=SCALED), crd("Other"), CREATES], {"Other"}, None),
        ([crd("Widget", status=STATUS), crd("Other"), CREATES], set(), "object"),
        ([crd("Widget", spec=SCALED, status=STATUS)], set(), "object"),
        ([crd("Widget", status=STATUS | {"default": {}})], set(), None),
        ([crd("Other"), CREATES], set(), None),
    ],
)
def test_what_is_expected_of_a_sample(objects, controlled, expected):
    assert next(iter(expectation_for(widget("a"), objects, controlled) or [None])) == expected


@pytest.mark.parametrize(
    ("spec", "refers"), [({"of": ["main"]}, True), ({"to": {"clusterName": "x"}}, True), ({"clusterSize": 1}, False)]
)
def test_a_sample_that_refers_to_another(spec, refers):
    cluster, sample = thing("Cluster", "main"), widget("a", spec=spec)
    assert sample_named_by(sample, [sample, cluster]) == (cluster if refers else None)


def test_a_status_that_the_sample_brings_proves_nothing():
    definition, sample = crd("Widget", status=STATUS), widget("a", status={})
    assert expectation_for(sample, [definition], set()) is None
    definition["spec"]["versions"][0]["subresources"] = {"status": {}}  # The server then drops the sample's own.
    assert expectation_for(sample, [definition], set())["cel"] == "has(self.status)"


def test_an_argument_that_is_a_known_secret_is_not_written(tmp_path):
    known = Redactor()
    known.learn_value("correct-horse")
    spec = ImageSpec.model_validate({"files": {"/op": str(tmp_path)}, "entrypoint": ["/op", "--key", "correct-horse"]})
    assert images_block({"op": spec}, tmp_path, tmp_path, known)["op"]["entrypoint"] == ["/op", "--key", "[hidden]"]
