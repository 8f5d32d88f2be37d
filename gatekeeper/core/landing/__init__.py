"""Nodes for a gang: asking for them first, keeping them in one zone, and letting go if only some can be had."""
