"""Codec tokens on plain arrays: vocabulary layouts and encoders."""
