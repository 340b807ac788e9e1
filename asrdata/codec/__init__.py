"""Codec tokens on plain arrays: vocabulary layouts, encoders and sequences."""
