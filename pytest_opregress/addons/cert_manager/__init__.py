"""The `cert-manager` add-on. Only a test that asks for it imports it, and with it `cryptography`."""
