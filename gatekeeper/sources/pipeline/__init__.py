"""A pod's way to the engine: placement, and then each stage in turn. Start at `source`."""
