"""The only code that knows ranks, workers, epochs or resuming.

`pipeline` and `loader` are the public faces, and `definition` is what a pipeline is: its chain and its options.
`passes` and `inspection` are what jobs may ask of one. To follow a batch, start at `load.run`, which goes through:

plan.reading    a source's shards to windows of samples; `mixing` does the same for a mix
plan.planning   windows to numbered batches, the same in every worker; `sync.agreement` checks that they are
plan.dealing    which of those batches are this worker's, lane by lane
load.loading    a planned batch to tensors, after `fetching` any remote audio
resume.state    the batch's position as JSON, with the fingerprint of its pipeline from `identity`
"""
