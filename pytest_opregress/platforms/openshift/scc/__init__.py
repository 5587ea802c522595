"""OpenShift's SecurityContextConstraints (SCCs). Only `cluster_objects`, `hooks` and `dry_run` do I/O.

The rules follow the admission plugin in openshift/apiserver-library-go. A `release` is the N of OpenShift 4.N.
"""
