"""The `murphy` command, one file a subcommand."""
