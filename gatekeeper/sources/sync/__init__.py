"""Lists and watches that keep a source in step with a live cluster."""
