"""Corpora whose transcripts are in a TSV or CSV, beside tars or loose files."""
