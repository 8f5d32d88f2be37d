"""Kueue's ClusterQueues, Cohorts, LocalQueues and ResourceFlavors, in v1beta1 and v1beta2."""
