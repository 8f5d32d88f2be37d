"""The generator of docs/reference/. A module for each page lays out what the source says, and adds no fact.

It reads descriptions, help texts, the `#:` comment above a name, and a docstring from its first `## ` heading on.
"""
