"""The ConfigMap that holds the CA in each namespace. Admission imports this without the add-on's X.509 code."""

CONFIG_MAP = "openshift-service-ca.crt"
KEY = "service-ca.crt"
