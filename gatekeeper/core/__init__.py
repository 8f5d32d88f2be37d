"""Who is released, and why the others wait.

Observations and `now` go in, releases come out. Nothing here does I/O, reads a clock or awaits, so
checking headroom and charging it cannot be interleaved with anything. The controller and every
command drive the same `Engine`. docs/explanation/architecture.md has the map of these modules,
and their words.
"""
