source:
  nemo_tarred:
    manifest: "sharded_manifests/manifest_{0..3}.json"
    tars: "audio_{0..3}.tar"
stages:
  - filter_duration: {max_seconds: 30}
  - shuffle
  - batch_by_duration: {max_seconds: 10}
  - decode: {sample_rate: 16000}
  - mfcc
  - stack_context: 9
options: {seed: 0}
