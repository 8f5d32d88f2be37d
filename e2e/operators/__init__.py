"""`gang: auto` with the real operators, on their own samples. docs/explanation/testing.md says how to run these."""
