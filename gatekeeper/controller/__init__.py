"""The running process. Its leader decides, releases, and reports in status, events and metrics."""
