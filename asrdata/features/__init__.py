"""Filterbanks and MFCC on plain arrays, over one spectral core."""
