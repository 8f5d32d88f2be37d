"""Taking quota back: who is evicted, for whom, and each eviction's course until its victim has gone."""
