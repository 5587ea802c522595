"""The rules of OpenShift's SecurityContextConstraints (SCCs). Nothing here does I/O.

They follow the admission plugin in openshift/apiserver-library-go. A `release` is the N of OpenShift 4.N.
"""
