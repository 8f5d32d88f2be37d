"""The causes of an eviction, one to a module."""
