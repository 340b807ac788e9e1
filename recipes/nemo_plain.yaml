# A NeMo manifest of loose audio files, to batches of 80-bin filterbanks.
#   asrdata run recipes/nemo_plain.yaml manifest=train.json
variables:
  manifest:
  batch_seconds: 600
  on_error: raise
source:
  nemo:
    manifest: "${manifest}"
stages:
  - filter_duration: {min_seconds: 0.1, max_seconds: 40}
  - shuffle
  - batch_by_duration: {max_seconds: "${batch_seconds}"}
  - decode: {sample_rate: 16000}
  - fbank: {num_bins: 80}
options:
  seed: 0
  on_error: "${on_error}"
