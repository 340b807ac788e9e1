# Text to speech with a voice prompt, from any corpus that names its speakers.
variables:
  corpus:
  batch_seconds: 100
source:
  corpus: "${corpus}"
stages:
  - filter_duration: {min_seconds: 1, max_seconds: 20}
  - attach_reference: prompt  # another clip of the speaker, drawn anew in each epoch
  - shuffle
  - batch_by_duration: {max_seconds: "${batch_seconds}"}
  - decode: {sample_rate: 24000}
  - log_mel: vocos
  - encode_text
