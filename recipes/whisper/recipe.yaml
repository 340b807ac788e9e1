# Whisper's input and labels, from a NeMo manifest. A clip of more than 30 s is an error.
variables:
  manifest:
  model: openai/whisper-tiny
  num_bins: 80
  batch_size: 4
source:
  nemo: "${manifest}"
stages:
  - shuffle
  - batch_by_size: "${batch_size}"  # every clip is padded to 30 s, so its duration does not matter
  - decode: {sample_rate: 16000}
  - whisper_log_mel: {num_bins: "${num_bins}"}
  - encode_text: {tokenizer: "${model}"}
