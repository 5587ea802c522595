"""An imitation of OpenShift, on upstream's programs."""
