"""A kopf operator that runs a Deployment for each Cache."""

import os

import kopf
from kubernetes import client


@kopf.on.create("example.com", "v1", "caches")
def create_cache(name, namespace, **_):
    pod = {"containers": [{"name": "cache", "image": os.environ["CACHE_IMAGE"]}]}
    if node_os := os.environ.get("CACHE_OS"):
        pod["nodeSelector"] = {"kubernetes.io/os": node_os}
    labels = {"cache": name}
    deployment = {
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    }
    kopf.adopt(deployment)
    client.AppsV1Api().create_namespaced_deployment(namespace, deployment)
