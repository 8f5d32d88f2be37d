"""Deterministic simulation of two replicas. It tests our own concurrency, and nothing of what an API server does."""
