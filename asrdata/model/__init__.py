"""What every other part is written in: samples, batches, sources, stages and the account of rows."""
