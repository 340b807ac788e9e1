"""The only code that knows ranks, workers and epochs.

chain     a pipeline's stages, split by where they run
reading   shards to windows of samples
planning  windows to a numbered sequence of batches, the same in every worker
dealing   which of those batches are this worker's
loading   a planned batch to tensors
run       one worker's pass through all of that, and its account
"""
