"""Taking a policy out of its run: watching it play, and exporting it."""
