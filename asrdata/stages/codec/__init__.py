"""Stages for codec tokens."""
