"""A password is known before anything can show it, wherever the test keeps it, and names stay whole."""

import base64
import json
import re
import shutil

import pytest
import yaml
from audits import healthy, write_operator
from builders import apply, deployment, expect, thing
from charts import as_hook, chart, told, write_objects
from project import FIXTURES

pytestmark = pytest.mark.slow

OUTPUTS = ["--junitxml=out/junit.xml", "--alluredir=out/allure", "--scenario-markdown=out/summary.md"]
OUTPUTS += ["--scenario-evidence=out/evidence"]
SHOW_AND_FAIL = {"run": ["sh", "-c", "cat shown.txt; false"]}
SECRET_TEMPLATE = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  a: {{ .Values.word | quote }}"


def password(label):
    return f"Zq7{label}Xk9"


def secret(value, name="login"):
    return thing("Secret", name, stringData={"a": value})


def copy_bundle(folder):
    return shutil.copytree(FIXTURES / "bundle", folder)


def leaks(project, outcome):
    files = [file for file in (project.path / "report.json", *project.path.glob("out/**/*")) if file.is_file()]
    return set(re.findall(r"Zq7\w*", "".join([outcome.text, *(file.read_text() for file in files)])))


def test_what_a_step_that_is_never_reached_would_bring(project):
    folder = project.path / "sources"
    listed = {"apiVersion": "v1", "kind": "List", "items": [secret(password("listed"))]}
    write_objects(folder / "file.yaml", secret(password("file")))
    project.write("sources/values.yaml", {"db": {"rootPassword": password("values")}})
    project.write("sources/generated/db.env", f"A={password('generated')}")
    project.write("sources/generated/kustomization.yaml", {"secretGenerator": [{"name": "s", "envs": ["db.env"]}]})
    write_objects(copy_bundle(folder / "bundle") / "manifests/secret.yaml", secret(password("bundle")))
    chart(folder / "plain", told(a="1"))
    chart(folder / "defaults", told(a="1"), values={"auth": {"apiToken": password("defaults")}})
    chart(folder / "hook", told(a="1"), as_hook(secret(password("hook")), "pre-upgrade"))
    chart(folder / "rendered", SECRET_TEMPLATE)
    project.write("sources/key.txt", password("fromfile"))
    create = ["kubectl", "create", "secret"]
    later = {
        "listed": apply(listed),
        "file": {"apply": f"{folder}/file.yaml"},
        "generated": {"install": f"{folder}/generated"},
        "bundle": {"install": f"{folder}/bundle"},
        "values": {"install": {"path": f"{folder}/plain", "values": f"{folder}/values.yaml"}},
        "defaults": {"install": f"{folder}/defaults"},
        "hook": {"apply": f"{folder}/hook"},
        "rendered": {"install": {"path": f"{folder}/rendered", "values": {"word": password("rendered")}}},
        "patch": {"patch": {"object": "secrets/s", "merge": {"stringData": {"a": password("patch")}}}},
        "fromfile": {"run": [*create, "generic", "s", f"--from-file={folder}/key.txt"]},
        "shell": {"run": ["sh", "-c", f"oc create secret generic s --from-literal a='{password('shell')}'"]},
        "set": {"run": ["helm", "install", "a", "b", "--set", f"size=1,db.password={password('set')}"]},
    }
    for label, step in later.items():
        project.scenario(label, SHOW_AND_FAIL, step)
        project.write(f"scenarios/{label}/shown.txt", f"it was {password(label)}.")
    outcome = project.run(*OUTPUTS)

    assert leaks(project, outcome) == set()
    assert ["it was [hidden]." in result["explanation"] for result in outcome.results.values()] == [True] * len(later)


def test_what_a_command_inherits_from_the_environment(project, monkeypatch):
    monkeypatch.setenv("REGISTRY_TOKEN", password("inherited"))
    project.scenario("env", {"run": ["sh", "-c", "env | grep REGISTRY_TOKEN; false"]})
    assert "REGISTRY_TOKEN=[hidden]" in project.run().results["env", "default"]["explanation"]


def test_what_installers_skip_or_refuse_and_what_vars_say(project):
    failing = '{{ fail (printf "cannot use %s or %s" .Values.word .Values.existingSecret) }}'
    chart(project.path / "failing", SECRET_TEMPLATE, failing)
    chart(project.path / "skipped", SECRET_TEMPLATE, told(a=".Values.word"))
    for action in ("apply", "install"):
        values = {"word": password(f"fail{action}"), "existingSecret": "the-login"}
        project.scenario(f"fail-{action}", {action: {"path": "../../failing", "values": values}}, expect(pods="all"))
        step = {action: {"path": "../../skipped", "values": {"word": password(f"skip{action}")}, "skip": "Secret"}}
        project.scenario(f"skip-{action}", step, expect(object="configmap/told", matches={"data": {"a": "b"}}))
    project.write("broken/kustomization.yaml", {"secretGenerator": [{"name": "s", "literals": [password("literal")]}]})
    project.scenario("kustomize", {"install": "../../broken"})
    names = {"dbPassword": "", "pin": "", "secretName": "", "url": f"amqp://app:{password('url')}@queue"}
    step = {"run": ["false", *(f"${{{name}}}" for name in names)]}
    project.scenario("vars", step, vars=names, title="With ${dbPassword}")
    given = [f"dbPassword={password('var')}", "pin=731", "secretName=the-login"]
    outcome = project.run(*OUTPUTS, *(f"--scenario-var={pair}" for pair in given))

    assert leaks(project, outcome) == set()
    said = {name: result["explanation"] for (name, _), result in outcome.results.items()}
    for action in ("apply", "install"):
        assert "cannot use [hidden] or the-login" in said[f"fail-{action}"]
        assert 'actual "[hidden]"' in said[f"skip-{action}"]
    assert "invalid literal source [hidden]" in said["kustomize"]
    assert "amqp://app:[hidden]@queue" in said["vars"]
    rerun = outcome.results["vars", "default"]["rerun"]
    assert rerun.endswith("dbPassword=[hidden]' '--scenario-var=pin=[hidden]' --scenario-var=secretName=the-login")


def test_a_python_test(project, monkeypatch):
    for label in ("refused", "input", "invalid", "client", "parameter", "fixture"):
        monkeypatch.setenv(label.upper(), password(label))
    test = """
        import json, os, pytest
        from kubernetes import client

        def test_refused(operator_cluster):
            operator_cluster.kubectl("create", "secret", "generic", "No_", "--from-literal=a=" + os.environ["REFUSED"])

        def test_input(operator_cluster):
            print(text := json.dumps({"apiVersion": "v1", "kind": "Secret", "stringData": {"a": os.environ["INPUT"]}}))
            operator_cluster.kubectl("apply", "-f", "-", input=text)

        def test_invalid(operator_cluster):
            operator_cluster.install(chart="ftp://me:" + os.environ["INVALID"] + "@127.0.0.1/chart")

        def test_client(operator_cluster):
            print(data := {"a": os.environ["CLIENT"]})
            api = client.CoreV1Api(operator_cluster.api_client)
            api.create_namespaced_secret("default", client.V1Secret(string_data=data))

        @pytest.fixture
        def login(operator_cluster):
            operator_cluster.kubectl("create", "secret", "generic", "No_", "--from-literal=a=" + os.environ["FIXTURE"])

        def test_fixture(login): pass

        @pytest.mark.parametrize(("user", "password"), [("ann", os.environ["PARAMETER"])])
        def test_parameter(operator_cluster, user, password):
            assert not password

        @pytest.mark.parametrize("token", ["comma"])
        def test_without_a_cluster(token): pass
    """
    project.write("test_python.py", test)
    outcome = project.run("-v", *OUTPUTS)

    outcome.assert_outcomes(failed=3, errors=3, passed=1)
    assert leaks(project, outcome) == set()
    assert "test_parameter[ann-password]" in outcome.text
    assert "test_without_a_cluster[comma]" in outcome.text


def test_mistakes_in_the_input_are_told_without_the_password(project):
    manifest = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData:\n  a: *{password('alias')}\n"
    project.write("scenarios/alias/secret.yaml", manifest)
    project.scenario("alias", {"apply": "secret.yaml"}, expect(pods="all"))
    project.write("scenarios/tag/scenario.yaml", f"vars:\n  word: !{password('tag')}\n")
    project.scenario("dollar", apply(secret(f"a${{{password('dollar')}}}b")), expect(pods="all"))
    project.scenario("brace", apply(secret(f"a${{{password('brace')}")), expect(pods="all"))
    project.scenario("address", {"install": {"chart": f"ftp://me:{password('address')}@127.0.0.1/chart"}})
    project.scenario("misplaced", expect(pods="all"), namespace="${token}", vars={"token": password("misplaced")})
    project.write("scenarios/colon/scenario.yaml", f"vars: {{'password:{password('colon')}': }}\n")
    project.scenario("pasted", {"apply": yaml.safe_dump(secret(password("pasted")))}, expect(pods="all"))
    chart(project.path / "chart")
    project.write("scenarios/values/values.yaml", f"word: *{password('values')}\n")
    project.scenario("values", {"install": {"path": "../../chart", "values": "values.yaml"}})
    for options in (["--scenario-check"], OUTPUTS):
        outcome = project.run(*options)
        assert leaks(project, outcome) == set()
        assert "secret.yaml:5: " in outcome.text
        assert len(set(re.findall(r"scenarios/(\w+)/\w+\.yaml:\d+: ", outcome.text))) == 9

    shutil.rmtree(project.path / "scenarios")
    project.scenario("titled", expect(pods="all"), title="With ${token}", vars={"token": password("title")})
    assert "With [hidden]" in project.run("--scenario-list").text
    outcome = project.run(f"--scenario-var=password:{password('option')}")
    assert ("write KEY=VALUE" in outcome.text, leaks(project, outcome)) == (True, set())


def test_the_audit_hides_a_charts_passwords_before_any_cluster_starts(project):
    chart(project.path / "chart", "{{ fail .Values.adminPassword }}")
    project.write("values.yaml", {"adminPassword": password("audit")})
    outcome = project.run("--audit-operator=chart", "--scenario-var=values=values.yaml")
    assert ("[hidden]" in outcome.text, leaks(project, outcome)) == (True, set())


def test_the_audit_keeps_names_whole_and_heeds_a_baseline_that_did_not(project):
    login = thing("Secret", "login", stringData={"username": "postgres", "password": "postgres"})
    settings = thing("Secret", "settings", stringData={"url": f"postgres://app:{password('inner')}@db"})
    stuck = deployment("postgres-operator", **healthy(nodeSelector={"zone": password("inner")}))
    audit = [write_operator(project, login, settings, stuck), "-k", "plain-install", "--audit-baseline=out/known.yaml"]
    outcome = project.run(*audit, "--audit-baseline-update", "--audit-sarif=out/audit.sarif", *OUTPUTS)

    assert leaks(project, outcome) == set()
    written = "".join([outcome.text, *(file.read_text() for file in project.path.glob("out/**/*") if file.is_file())])
    assert re.findall(r".*\[hidden\]-operator.*", written) == []
    baseline = project.path / "out/known.yaml"
    (entry,) = yaml.safe_load(baseline.read_text())["accepted"]
    assert entry["workload"] == "deployment/postgres-operator"

    # The last release hid a part of the name, and showed the password.
    faults = [fault.replace("[hidden]", password("inner")) for fault in entry["faults"]]
    assert faults != entry["faults"]
    earlier = entry | {"workload": "deployment/[hidden]-operator", "faults": faults, "reason": "known"}
    project.write(baseline, {"version": 1, "accepted": [earlier]})
    (result,) = project.run(*audit).results.values()
    assert [finding["audit"]["standing"] for finding in result["findings"]] == ["accepted"]
    project.run(*audit, "--audit-baseline-update")
    assert yaml.safe_load(baseline.read_text())["accepted"] == [entry | {"reason": "known"}]


def test_an_exported_shape_has_no_secret_of_the_bundles_examples_or_the_images(project):
    def database(word, inner):
        return thing("ConfigMap", "db", data={"engine": "postgres", "password": word, "url": f"pg://app:{inner}@db"})

    def image(word, token):
        return {"run": ["manager", "--password", word], "build": {"context": ".", "args": {"NPM_TOKEN": token}}}

    project.write("out/images.yaml", {"controller": image(password("run"), password("build"))})
    example = thing("Secret", "login", data={"a": base64.b64encode(password("example").encode()).decode()})
    (file,) = copy_bundle(project.path / "bundle").glob("manifests/*.clusterserviceversion.yaml")
    csv = yaml.safe_load(file.read_text())
    csv["metadata"].setdefault("annotations", {})["alm-examples"] = json.dumps(
        [example, database("postgres", password("url"))]
    )
    write_objects(file, csv)
    project.run("--audit-operator=bundle", "--audit-images=out/images.yaml", "--audit-export=out")

    exported = yaml.safe_load((project.path / "out/plain-install.scenario.yaml").read_text())
    (examples,) = (step["apply"]["objects"] for step in exported["steps"] if "apply" in step)
    assert examples == [secret("[hidden]"), database("[hidden]", "[hidden]")]
    assert exported["images"] == {"controller": image("[hidden]", "[hidden]")}
