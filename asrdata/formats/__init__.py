"""One module or folder for each corpus layout: its function, its source and its recogniser."""
