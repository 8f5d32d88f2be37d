"""The core's values and small data structures. Nothing here knows a rule."""
