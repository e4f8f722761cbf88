"""The subcommands. Each is imported only when it is named."""
