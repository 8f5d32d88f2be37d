"""Talking to the API server: requests, list-and-watch, the lease and the wire types."""
