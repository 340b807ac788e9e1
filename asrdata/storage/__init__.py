"""Bytes: paths and patterns, blobs, text lines and tar archives."""
