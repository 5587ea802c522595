"""What counts as a secret in a value, a name or a command, and what does not."""

import base64
import json
import random
import shlex
import string
import textwrap
from urllib.parse import quote

import pytest
import yaml
from builders import deployment, thing
from charts import chart, write_objects

from pytest_opregress.redaction import commands, manifests
from pytest_opregress.redaction.redactor import Redactor

WORD = "Zq7kfh2Xk9"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def knowing(values):
    redactor = Redactor()
    redactor.learn_values(values)
    return redactor


def random_passwords(seed, alphabet=string.ascii_letters + string.digits + "!#$%&'\"()*+,/:;<=>?@\\^_|~ é"):
    chance = random.Random(seed)
    return ["Z" + "".join(chance.choices(alphabet, k=chance.randint(4, 30))) + "9" for _ in range(60)]


@pytest.mark.parametrize(
    "value",
    [
        "postgres://robot:PW@db.example.test:5432/shop",
        "amqp://robot:other1@a,amqp://robot:PW@db.example.test",
        "redis://:PW@db.example.test",
        "robot:PW@tcp(db.example.test:3306)/shop",
        "jdbc:mysql://db.example.test/shop?user=robot&password=PW&ssl=true",
        "jdbc:oracle:thin:robot/PW@db.example.test",
        "Server=db.example.test;Pwd={PW};Uid=robot",
        "Server=db.example.test;Password=PW;Uid=robot",
        "host=db.example.test password=PW user=robot",
        "[client]\r\nuser = robot\r\npassword = PW\r\n",
        'export DB_PASS="PW"\nexport DB_USER=robot',
        "spring.datasource.password: PW # rotated",
        "user: robot\napiToken: >-\n  PW\n",
        "env:\n- name: ADMIN_PASSWORD\n  value: PW\n- {name: ADMIN, value: robot}",
        "<db><user>robot</user><password>PW</password></db>",
        "port 6379\nrequirepass PW\n",
        "machine db.example.test login robot password PW",
        "CREATE USER robot WITH PASSWORD 'PW';",
        "CREATE USER robot IDENTIFIED BY 'PW';",
        "ann:other1\nrobot:PW\n",
        "db.example.test:5432:shop:robot:PW",
        '"robot" "PW"',
        json.dumps({"auths": {"db.example.test": {"auth": encoded(f"robot:{WORD}")}}}),
        json.dumps({"files": {"db.ini": "user=robot\npassword=PW\n"}}),
    ],
)
def test_a_password_inside_a_value(value):
    redactor = Redactor()
    redactor.learn(thing("Secret", "s", data={"a": encoded(value.replace("PW", WORD))}))
    assert redactor.text(f"robot sent {WORD} to db.example.test") == "robot sent [hidden] to db.example.test"


@pytest.mark.parametrize(
    "write",
    [
        lambda word: json.dumps({"db": {"password": word}}),
        lambda word: yaml.safe_dump({"db": [{"clientSecret": word}]}),
        lambda word: f"https://robot:{quote(word, safe='')}@db.example.test/",
        lambda word: f"https://db.example.test/?token={quote(word, safe='')}&a=b",
        lambda word: f"a=b\npassword={word}\n",
    ],
)
def test_any_password_inside_a_value(write):
    for word in random_passwords(1):
        assert knowing([write(word)]).text(f"<{word}>") == "<[hidden]>", word


def test_base64_of_a_longer_text_wrapped_or_not():
    chance = random.Random(2)
    for word in random_passwords(3):
        text = encoded("u" * chance.randrange(70) + f":{word}" + "!" * chance.randrange(3))
        lines = textwrap.wrap(text, chance.choice([8, 20, 64, 76, 500]))
        for joint in ("\n", "\r\n    ", "\\n", "\nE   "):
            shown = knowing([word]).text(f"Basic {joint.join(lines)} failed")
            kept = shown.removeprefix("Basic ").partition("[hidden]")[0].replace(joint, "")
            assert set(base64.b64decode(kept)) <= set(b"u:"), shown
            assert shown.endswith(("[hidden] failed", "ISE= failed", "IQ== failed", "h failed")), shown


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "adminPassword",
        "DB_PASSWORD",
        "PGPASSWORD",
        "db.pass",
        "rootpw",
        "password2",
        "passwordB64",
        "password_admin",
        "passphrase",
        "token",
        "apiToken",
        "clientSecret",
        "secret",
        "apiKey",
        "API_KEY",
        "secretAccessKey",
        "secretKey",
        "licenseKey",
        "credentials",
    ],
)
def test_a_name_that_says_what_it_is(name):
    assert set(manifests.in_settings({"a": [{name: WORD}]})) == {WORD}


@pytest.mark.parametrize(
    "name",
    [
        "secretName",
        "existingSecret",
        "passwordKey",
        "tokenPath",
        "existingSecretKey",
        "passwordSecret",
        "passwordFile",
        "imagePullSecrets",
        "tlsSecret",
        "secretRef",
        "secretNamespace",
        "tokenTTL",
        "maxTokens",
        "passwordEncryption",
        "bypass",
        "key",
        "topologyKey",
        "user",
    ],
)
def test_a_name_that_only_refers_to_a_secret(name):
    assert list(manifests.in_settings({"a": [{name: WORD}]})) == []


def test_values_under_and_beside_a_telling_name():
    values = yaml.safe_load("""
        passwords: {ann: first}
        token: {value: second, mountPath: /run/token}
        credentials: {username: ann, password: 12345}
        existingSecret: {name: login, keys: {password: key-of-it}}
        tls: {secretName: login, secretKey: key-of-it}
        secretKeys: {adminPasswordKey: key-of-it}
        secrets: {backend: kubernetes, mail: fourth}
        rules: {secrets: [list, watch]}
        annotations: {checksum/secret: abcd}
        script: 'echo the password: missing; proxy_pass "http://a"'
        automountServiceAccountToken: true
        password: "{{ .Values.other }}"
        extraObjects: [{kind: Secret, stringData: {a: third}}]
    """)
    assert set(manifests.in_settings(values)) == {"first", "second", "12345", "third", "fourth"}


@pytest.mark.parametrize(
    "line",
    [
        "kubectl -n a create secret generic s --from-literal a=PW",
        "oc create secret docker-registry s --docker-username=robot --docker-password PW",
        "kubectl create secret generic s --from-file=a=files/word.txt",
        "kubectl create secret generic s --from-file files",
        "kubectl create secret generic s --from-env-file=app.env",
        """kubectl patch secret s -p '{"stringData": {"a": "PW"}}'""",
        f"""kubectl patch secret/s --type=json -p '[{{"path": "/data/a", "value": "{encoded(WORD)}"}}]'""",
        "oc set data secret/s a=PW",
        "kubectl apply -f secret.yaml",
        "kubectl apply -k overlay",
        "helm upgrade a b --set-string user=robot,auth.password=PW",
        """helm upgrade a b --set-json 'auth={"token": "PW", "user": "robot"}'""",
        "helm upgrade a b --set-file password=files/word.txt",
        "helm upgrade a b -f chart/values.yaml",
        "helm upgrade a ./chart",
        "helm upgrade a ./vague --set db.word=PW,db.user=robot",
        "helm registry login -u robot -p PW",
        "curl -u robot:PW",
        "curl -H 'X-Api-Key: PW'",
        "env PGPASSWORD=PW psql",
        "kubectl exec db -- mysql -urobot -pPW",
        "redis-cli --user robot -a PW",
        "sh -c 'PGPASSWORD=PW psql -U robot'",
        "sh -c '. ./login.env; psql'",
        "sh -c 'kubectl create secret generic s --from-literal=a=\"$(cat files/word.txt)\"'",
        "kubectl apply -f db.yaml",
        "sh setup.sh",
        "sh -c 'kubectl create secret generic s --from-literal=a=\"$FROM_OUTSIDE\"'",
        "sh -c 'cd files && kubectl create secret generic s --from-file=word.txt'",
        "sh -c 'printf %s PW | kubectl create secret generic s --from-file=a=/dev/stdin'",
        "sh -c 'kubectl create secret generic s --from-literal=a=$(echo PW)'",
        """python -c 'run(["kubectl", "create", "secret", "generic", "s", "--from-literal=a=PW"])'""",
        "timeout 9 ssh node 'kubectl create secret docker-registry s --docker-password PW'",
        "bash -ec 'kubectl apply -f - <<END\nkind: Secret\nstringData:\n  a: PW\nEND\necho robot'",
    ],
)
def test_a_command(line, tmp_path, monkeypatch):
    monkeypatch.setenv("FROM_OUTSIDE", WORD)
    write_objects(tmp_path / "files/word.txt", f"{WORD}\n")
    write_objects(tmp_path / "app.env", f"# robot\nA={WORD}\n")
    write_objects(tmp_path / "login.env", f"DB_USER=robot\nDB_PASSWORD={WORD}\n")
    write_objects(tmp_path / "db.yaml", thing("Db", "db", spec={"user": "robot", "password": WORD}))
    write_objects(tmp_path / "secret.yaml", thing("Secret", "s", stringData={"a": WORD}))
    write_objects(tmp_path / "overlay/kustomization.yaml", {"resources": ["../secret.yaml", "."]})
    write_objects(tmp_path / "setup.sh", f"# it's ours\nA={WORD}\n$K create secret generic s \\\n --from-literal=a=$A")
    chart(tmp_path / "chart", values={"password": WORD, "user": "robot"})
    chart(tmp_path / "vague", "kind: Secret\nstringData:\n  a: {{ .Values.db.word }}")
    redactor = knowing(commands.in_command(shlex.split(line.replace("PW", WORD)), tmp_path))
    assert redactor.text(f"robot sent {WORD}") == "robot sent [hidden]"


@pytest.mark.parametrize("written", ["*PW", "{{PW}}", "!PW", "PW\n  b: c: d"])
def test_a_password_that_breaks_its_manifest(written):
    text = f"kind: Secret\nstringData:\n  a: {written.replace('PW', WORD)}\n"
    assert knowing(manifests.in_text(text)).text(f"!{WORD}").removeprefix("!") == "[hidden]"


def test_any_password_in_a_shells_quotes(tmp_path):
    for word in random_passwords(4):
        script = f"true && kubectl create secret generic s --from-literal=a={shlex.quote(word)}; false"
        assert word in commands.in_command(["sh", "-c", script], tmp_path)


@pytest.mark.parametrize(
    "script",
    [
        'kubectl get secret login -o jsonpath={.data.password} || echo "token: expired"',
        "helm install a b --set existingSecret=login,size=1000,gcp.credentials=/etc/gcp/key.json",
        'TOKEN=$(kubectl create token default); curl --token "$TOKEN" --client-key certs/client.key',
        "kubectl get secret login -o jsonpath={.data.a} | base64 -d; echo deployment | grep dep",
        "helm registry login --password-stdin example.test; psql --no-password shop",
        'TOKEN=$(kubectl create token default); echo "$TOKEN" | base64',
        "env PWD=FOLDER make",
    ],
)
def test_a_command_that_holds_no_secret(script, tmp_path):
    assert list(commands.in_command(["sh", "-c", script.replace("FOLDER", str(tmp_path))], tmp_path)) == []


@pytest.mark.parametrize(
    "spec",
    [
        {"env": [{"name": "API_TOKEN", "value": WORD}, {"name": "TLS_SECRET", "value": "robot"}]},
        {"env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": WORD}]},
        {"env": [{"name": "JAVA_OPTS", "value": f"-Duser=robot -Ddb.password={WORD} -Xmx1g"}]},
        {"args": [f"--db-password={WORD}", "--webhook-secret=robot"]},
        {"args": ["--user", "robot", "--password", WORD]},
        {"apiKey": WORD, "secret": "robot", "credentials": "robot", "description": "Set password=robot"},
        {"app.yaml": f"db:\n  secret: robot\n  password: {WORD}\n"},
    ],
)
def test_a_password_in_an_object_that_is_no_secret(spec):
    redactor = Redactor()
    redactor.learn(thing("Db", "db", spec=spec))
    assert redactor.text(f"robot sent {WORD}") == "robot sent [hidden]"


def test_an_image_stays_whole():
    redactor = knowing(["postgres", "nginx:1.25.3"])
    redactor.learn(thing("Pod", "db", spec={"containers": [{"image": "example.test/postgres:16"}]}))
    assert (
        redactor.text("example.test/postgres:16 app:1.25.3 postgres") == "example.test/postgres:16 app:1.25.3 [hidden]"
    )


def test_no_text_breaks_the_search(tmp_path):
    chance = random.Random(5)
    pieces = [*"\"'\\{}[]:=@/*&!<>|$;#-\n\0 ", "password", "kind: Secret\n", "://", "<<A", "\ud800", "-f ", "helm "]
    texts = ["".join(chance.choices(pieces, k=40)) for _ in range(500)] + [piece * 1000 for piece in pieces]
    for text in texts:
        redactor = knowing([WORD, text, *commands.in_command(["sh", "-c", text, "-f", text], tmp_path)])
        assert WORD not in redactor.text(WORD)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("pod postgres-operator-6f8-x7 (deployment/postgres-operator) in namespace postgres", None),
        ("postgres/postgres-operator-0, statefulset.apps/postgres, secret/login", None),
        ('serviceaccount "postgres-backup" not found; system:serviceaccount:postgres:postgres', None),
        ('{"name":"postgres-operator","namespace":"postgres"}', None),
        ("statefulset of postgresql/db (postgres)", None),
        ("password=postgres, password: postgres, the secret", "password=[hidden], password: [hidden], the [hidden]"),
        ("x-postgres-y https://a.test/postgres", "x-[hidden]-y https://a.test/[hidden]"),
        (f"configmap/a-{WORD}", "configmap/a-[hidden]"),
    ],
)
def test_the_name_of_an_object_stays_whole(text, shown):
    redactor = knowing(["postgres", "secret", WORD])
    for obj in (deployment("postgres-operator", namespace="postgres"), thing("postgresql", "db")):
        redactor.learn(obj)
    assert redactor.text(text) == (shown or text)


def test_an_object_in_the_evidence_keeps_its_name():
    redactor, obj = knowing(["postgres"]), thing("ConfigMap", "postgres", data={"a": "postgres"})
    redactor.learn(obj)
    assert yaml.safe_load(redactor.text(yaml.safe_dump(redactor.value(obj)))) == obj | {"data": {"a": "[hidden]"}}
