"""A simulated kubelet: the states of pods and containers, and the runtimes that run their programs."""
