"""Pods as members of applications, the requests that the waiting members make, and what a release charges."""
