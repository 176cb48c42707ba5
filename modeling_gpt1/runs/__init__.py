"""A run's folder: its record, its lock and its checkpoints, and the migration of runs that earlier releases stored."""
