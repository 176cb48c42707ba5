"""What every folder may use: output folders, optional extras, logging, and checks of keywords."""
