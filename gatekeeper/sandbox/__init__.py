"""A real Kubernetes control plane on loopback, for the demo, the end-to-end tests and benchmarks."""
