"""The web page of `gpt1 app`. Its answers come from `predict`, `explain`, `generate` and `surprisal`."""
