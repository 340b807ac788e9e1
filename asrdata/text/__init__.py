"""Text to label ids and back."""
