"""The model and its tokenizer. These files travel with each checkpoint, so they import only their siblings."""
