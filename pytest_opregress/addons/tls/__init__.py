"""Certificates and CA injection, for whatever stands in for an issuer. Importing `pki` imports `cryptography`."""
