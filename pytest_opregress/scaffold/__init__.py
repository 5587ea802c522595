"""`--scenario-init`: a first scenario for a project that has none."""
