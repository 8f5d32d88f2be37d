"""Translates the cluster's objects into the core's terms."""
