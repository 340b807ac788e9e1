# NeMo tar shards, with a manifest each or one for all, to batches of 80-bin filterbanks.
#   asrdata run recipes/nemo_tarred.yaml manifest=tarred_audio_manifest.json "tars=audio_{0..511}.tar"
variables:
  manifest:
  tars:
  batch_seconds: 600
  on_error: raise
source:
  nemo_tarred:
    manifest: "${manifest}"
    tars: "${tars}"
stages:
  - filter_duration: {min_seconds: 0.1, max_seconds: 40}
  - shuffle
  - batch_by_duration: {max_seconds: "${batch_seconds}"}
  - decode: {sample_rate: 16000}
  - fbank: {num_bins: 80}
options:
  seed: 0
  on_error: "${on_error}"
