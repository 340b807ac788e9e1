# Two-speaker mixtures and who speaks in each frame, from any corpus of single speakers that names them.
variables:
  corpus:
  batch_seconds: 100
source:
  corpus: "${corpus}"
stages:
  - filter_duration: {max_seconds: 20}
  - shuffle  # so that each epoch pairs other clips
  - overlap_clips: {speakers: 2, ratio: [0.1, 0.6], snr_db: [-5, 5]}
  - batch_by_duration: {max_seconds: "${batch_seconds}"}
  - decode: {sample_rate: 16000}
  - log_mel: nemo
  - stack_frames: {size: 8, stride: 8}
  - speaker_activity: {frame_rate: 12.5, speakers: 2}
