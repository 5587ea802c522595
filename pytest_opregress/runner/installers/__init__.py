"""The ways in which users install an operator: Helm, kubectl and OLM."""
