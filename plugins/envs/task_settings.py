"""Which of an env's settings say what the task is. All do, but for these."""

#: Settings that say how an env is stepped, and not which task it is: those of every env, and of batched ones.
NOT_THE_TASK = (
    *("name", "part", "copies", "workers", "frame_stack", "masks", "timeout", "restarts", "log"),
    *("replay_limit", "threads"),
)
