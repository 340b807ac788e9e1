# DeepSpeech's input, MFCC with nine frames of context a side, and byte labels. By default it reads the demo corpus.
variables:
  manifest: "../../asrdata/cli/demo_corpus/sharded_manifests/manifest_{0..3}.json"
  tars: "../../asrdata/cli/demo_corpus/audio_{0..3}.tar"
  batch_seconds: 5
source:
  nemo_tarred: {manifest: "${manifest}", tars: "${tars}"}
stages:
  - shuffle
  - batch_by_duration: {max_seconds: "${batch_seconds}"}
  - decode: {sample_rate: 16000}
  - mfcc
  - encode_text
  - require_ctc_fit
  - stack_context: 9
