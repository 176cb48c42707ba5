"""A run's folder: its record, its checkpoints, and the migration of stored runs."""
