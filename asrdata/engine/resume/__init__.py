"""Where a job stands, and how that is saved and recognised again."""
