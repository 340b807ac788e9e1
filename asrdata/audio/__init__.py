"""Decoding, segments and resampling, on blobs and plain arrays."""
