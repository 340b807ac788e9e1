"""Lhotse's cuts, over loose files or in Shar."""
