"""The `gatekeeper` command, a module a subcommand. Each imports what it needs when run, so `--help` is quick."""
