"""Which of an env's settings say what the task is. All do, but for these."""

#: Settings of every env that say how it is stepped, and not which task it is.
NOT_THE_TASK = ("name", "part", "copies", "workers", "frame_stack", "masks", "timeout", "restarts")
