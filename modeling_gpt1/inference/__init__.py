"""What a trained model makes of texts: predictions, scores and more text."""
