"""OpenShift's configuration, monitoring and Route APIs, as loose CRDs."""
