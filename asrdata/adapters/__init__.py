"""Adapters for trainers that run the loop themselves. None imports its trainer."""
