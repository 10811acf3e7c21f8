"""The `truestream` command and its subcommands."""
