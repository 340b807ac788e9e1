"""Passes over a corpus whose results are kept, and the hashes that say when those are current."""
