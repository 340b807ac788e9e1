"""The only code that knows ranks, workers, epochs or resuming.

definition  what a pipeline is: its chain of stages, and its options
reading     shards to windows of samples; mixing does the same for a mix, and catalog for a whole-corpus shuffle
planning    windows to numbered batches, the same in every worker; agreement checks that they are
dealing     which of those batches are this worker's, lane by lane
loading     a planned batch to tensors, after fetching any remote audio
run         one worker's pass through all of that, from a position, and its account
state       a position as JSON, with the fingerprint of its pipeline
contents    a stricter hash, for results that are stored; counting and indexing store theirs

`pipeline` and `loader` are the public faces. Workers reach their main process over `channel`, and ranks
reach each other over `exchange`.
"""
