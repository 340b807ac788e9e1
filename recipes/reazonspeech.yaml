# ReazonSpeech, whole or in part, to batches of filterbanks and bytes.
#   asrdata run recipes/reazonspeech.yaml size=small
variables:
  root: ~/.cache/reazon_manual_download
  size: tiny
  batch_seconds: 600
source:
  reazonspeech: {root: "${root}", size: "${size}"}
stages:
  - filter_duration: {min_seconds: 0.1, max_seconds: 40}
  - shuffle
  - batch_by_duration: {max_seconds: "${batch_seconds}"}
  - decode: {sample_rate: 16000}
  - fbank
  - encode_text
