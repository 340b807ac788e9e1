# Any corpus whose layout is recognised, such as Kaldi, Lhotse, WebDataset or Parquet, to filterbanks and bytes.
#   asrdata run recipes/any_corpus.yaml path=LibriSpeech/dev-clean
variables:
  path:
  batch_seconds: 600
  allow_pipes: false
source:
  corpus: "${path}"
stages:
  - filter_duration: {min_seconds: 0.1, max_seconds: 40}
  - shuffle
  - batch_by_duration: {max_seconds: "${batch_seconds}"}
  - decode: {sample_rate: 16000}
  - fbank
  - encode_text
options:
  allow_pipes: "${allow_pipes}"
