"""The core decides which pods are released, and why the others wait.

Observations and `now` go in, releases come out. Nothing here does I/O, reads a clock or awaits, so checking headroom
and charging it cannot be interleaved with anything. The controller and every command drive one `Engine` class.
docs/explanation/architecture.md maps these modules and defines their words.
"""
