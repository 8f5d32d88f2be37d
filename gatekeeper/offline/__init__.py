"""`gatekeeper simulate`: files stand in for the cluster, and the same sources and core decide."""
