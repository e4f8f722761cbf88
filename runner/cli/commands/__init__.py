"""The built-in subcommands."""
