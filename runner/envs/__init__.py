"""From one copy of a task to the turns of many, in this process or in workers."""
