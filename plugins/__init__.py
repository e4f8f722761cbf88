"""Runner's built-in plugins. Each registers its parts through an entry point of its own, as anyone's does."""
