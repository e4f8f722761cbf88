"""Everything that runs on Ray: sweeps, the pool's workers, and Ray Tune's searches. Only this package imports it."""
