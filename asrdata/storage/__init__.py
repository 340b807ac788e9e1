"""Bytes: paths and patterns, pipes and URLs, blobs, text lines and tar archives."""
