"""An outer test's cluster in the part of someone's own, with other people's things in it."""

import json
import sys

from builders import deployment, thing, widget, widget_crd
from project import api_of, cluster_of

from pytest_opregress.kube.objects import dig, name_of, namespace_of

RBAC = "rbac.authorization.k8s.io"
THEIR_SECRET = "their-own-password"
# The cluster changes these by itself.
RESTLESS = ("Lease", "Event", "ComponentStatus", "Endpoints", "EndpointSlice")


class SomeonesCluster:
    def __init__(self, operator_cluster, project, image="example.test/app:1"):
        self.outer, self.project, self.api = operator_cluster, project, api_of(operator_cluster)
        self.administrator = [
            "--cluster-backend=existing",
            f"--cluster-kubeconfig={cluster_of(operator_cluster).kubeconfig}",
        ]
        operator_cluster.apply(widget_crd())
        for namespace in ("theirs", "team"):
            held = {"finalizers": ["example.test/theirs"]}
            about = {"kind": "Widget", "name": "theirs", "namespace": namespace, "uid": "0"}
            objects = [
                deployment("theirs", image=image, terminationGracePeriodSeconds=0),
                thing("Secret", "theirs", stringData={"password": THEIR_SECRET}),
                thing("ConfigMap", "theirs", metadata=held, data={"a": "1", "b": "2"}),
                thing("Event", "theirs", involvedObject=about, reason="TheirEvent", type="Warning"),
                widget("theirs", metadata=held),
            ]
            operator_cluster.apply(objects, namespace=namespace)
        for namespace in ("theirs", "team"):
            operator_cluster.expect_pods("deploy/theirs", namespace=namespace, count=1)

    def token(self, binding, role):
        """Of an account that has this role in the namespace `team`, or everywhere."""
        subject = {"kind": "ServiceAccount", "name": "tester", "namespace": "team"}
        reference = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
        grant = thing(binding, "tester", f"{RBAC}/v1", roleRef=reference, subjects=[subject])
        self.outer.apply([thing("ServiceAccount", "tester"), grant], namespace="team")
        answer = self.api.json("POST", "/api/v1/namespaces/team/serviceaccounts/tester/token", {"spec": {}})
        return answer["status"]["token"]

    def with_namespace_rights(self):
        return self.options({"token": self.token("RoleBinding", "admin")})

    def with_exec_plugin(self):
        """Its first token is a wrong one, so the plugin must be asked again."""
        version = "client.authentication.k8s.io/v1"
        script = f"""
            import json, pathlib
            asked = pathlib.Path(__file__).with_name("asked")
            token = {self.token("ClusterRoleBinding", "cluster-admin")!r} if asked.exists() else "expired"
            asked.touch()
            print(json.dumps({{"apiVersion": {version!r}, "kind": "ExecCredential", "status": {{"token": token}}}}))
        """
        file = self.project.write("login/plugin.py", script)
        plugin = {"apiVersion": version, "command": sys.executable, "args": [str(file)], "interactiveMode": "Never"}
        return self.options({"exec": plugin})

    def options(self, user):
        document = json.loads(self.api.endpoint.kubeconfig("team"))
        document["users"][0]["user"] = user
        return ["--cluster-backend=existing", f"--cluster-kubeconfig={self.project.write('login/config', document)}"]

    def inventory(self):
        """Every object's identity and content, and the Events in people's namespaces."""
        found = {}
        for resource in cluster_of(self.outer).client.discovery.resources():
            for obj in self.api.items(resource) if "list" in resource.verbs else ():
                is_their_event = (
                    resource.api_version == "v1"
                    and resource.kind == "Event"
                    and namespace_of(obj) in ("team", "theirs")
                )
                if is_their_event and dig(obj, "involvedObject", "name").startswith("theirs-"):
                    continue  # Their pod's Events can come late.
                if (resource.kind not in RESTLESS or is_their_event) and "opregress-system" not in (
                    namespace_of(obj),
                    name_of(obj),
                ):
                    kept = ("uid", "labels", "annotations", "finalizers", "ownerReferences", "deletionTimestamp")
                    content = obj | {"status": None, "metadata": {key: obj["metadata"].get(key) for key in kept}}
                    found[resource.api_version, resource.kind, namespace_of(obj), name_of(obj)] = content
        return found
