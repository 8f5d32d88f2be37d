"""The `gatekeeper` command, one module a subcommand. Each imports what it needs when run, so `--help` is quick."""
