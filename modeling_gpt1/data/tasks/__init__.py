"""The paper's tasks, and how their downloads are read."""
