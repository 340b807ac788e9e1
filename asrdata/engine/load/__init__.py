"""One worker's pass: from its planned batches to tensors, and the account of what it dropped."""
