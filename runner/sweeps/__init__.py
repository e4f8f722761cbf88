"""Many runs as one piece of work: jobs, their processes, and the loop that sees each of them to its end."""
