"""Which batches there are, and whose each is. Every worker works that out alike, from metadata."""
