"""The only code that knows ranks, workers, epochs or resuming.

`pipeline` and `loader` are the public faces, and `definition` is what a pipeline is: its chain and its options.
To follow a batch, start at `worker.run`, which goes through these in turn:

plan.reading    shards to windows of samples; `mixing` does the same for a mix, and `catalog` for a whole corpus
plan.planning   windows to numbered batches, the same in every worker; `peers.agreement` checks that they are
plan.dealing    which of those batches are this worker's, lane by lane
worker.loading  a planned batch to tensors, after `fetching` any remote audio
resume.state    the batch's position as JSON, with the fingerprint of its pipeline
"""
