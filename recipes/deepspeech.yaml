# A DeepSpeech CSV to its 0.4 features with context, and byte labels. Features are computed once, into the cache.
#   asrdata run recipes/deepspeech.yaml csv=train.csv cache=train.h5
variables:
  csv:
  cache: "${csv}.h5"
  batch_seconds: 200
  on_error: raise
source:
  deepspeech_csv: "${csv}"
stages:
  - decode: {sample_rate: 16000}
  - mfcc
  - encode_text
  - require_ctc_fit
  - cache: "${cache}"
  - shuffle
  - batch_by_duration: {max_seconds: "${batch_seconds}"}
  - stack_context: 9
options:
  on_error: "${on_error}"
