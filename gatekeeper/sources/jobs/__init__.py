"""Jobs, and the other kinds of workload that can be suspended. This package calls them all Jobs."""
