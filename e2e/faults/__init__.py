"""The seeded fault suite: a workload, faults, and an observer that judges the outcome."""
