"""OpenShift's service CA, as an add-on of the `openshift-4` profile."""
