"""Times this package beside transformers' own models. `make bench` runs it."""
