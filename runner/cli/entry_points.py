"""The installed subcommands."""

from importlib.metadata import EntryPoint, entry_points


def commands() -> dict[str, EntryPoint]:
    """Subcommands, from the entry-point group `runner.commands`. Each takes its arguments and may return a status."""
    return {point.name: point for point in entry_points(group="runner.commands")}
