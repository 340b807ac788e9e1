"""The only code that knows ranks, workers, epochs or resuming.

`pipeline` and `loader` are the public faces, and `definition` is what a pipeline is: its chain and its options.
`passes`, `inspection` and `glimpse` are what jobs may ask of one, and `view` shows it. To follow a batch, start at
`load.run`, which goes through:

plan.reading    a source's shards to windows of samples; `mixing` does the same for a mix
plan.planning   windows to numbered batches, the same in every worker; `sync.agreement` checks that they are
plan.dealing    which of those batches are this worker's, lane by lane
load.loading    a planned batch to tensors, after `fetching` any remote audio
resume.state    the batch's position as JSON, with the fingerprint of its pipeline from `identity`
resume.changes  from that state to a position of another pipeline, by the rows that `plan.tracing` found used
"""

from asrdata.engine.chain import Link, Links
from asrdata.engine.glimpse import Glimpse
from asrdata.engine.inspection import Inspection, inspections, planned_batches
from asrdata.engine.loader import Loader
from asrdata.engine.missing_text import note_missing_text
from asrdata.engine.mix import mix
from asrdata.engine.options import Options
from asrdata.engine.passes import Pass, compare_ids, open_readers, outline, replayed, seconds_by_stage
from asrdata.engine.pipeline import Pipeline
from asrdata.engine.plan.corpus_shuffle import CorpusShuffle
from asrdata.engine.plan.reading import Reader
from asrdata.engine.replay import Replayed
from asrdata.engine.resume.position import Position
from asrdata.engine.sources import UserSource
from asrdata.engine.sync.agreement import disagreement

__all__ = [
    "CorpusShuffle",
    "Glimpse",
    "Inspection",
    "Link",
    "Links",
    "Loader",
    "Options",
    "Pass",
    "Pipeline",
    "Position",
    "Reader",
    "Replayed",
    "UserSource",
    "compare_ids",
    "disagreement",
    "inspections",
    "mix",
    "note_missing_text",
    "open_readers",
    "outline",
    "planned_batches",
    "replayed",
    "seconds_by_stage",
]  # fmt: skip
