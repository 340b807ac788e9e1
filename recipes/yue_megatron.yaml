# YuE's fine-tuning manifest to its stage 1 documents, with vocal and instrumental interleaved.
#   asrdata export recipes/yue_megatron.yaml out/yue --format megatron manifest=songs.jsonl tokenizer=tokenizer.model
variables:
  manifest:
  tokenizer:
  tracks: stems
source:
  codec_files: "${manifest}"
stages:
  - yue_stage1: {tokenizer: "${tokenizer}", tracks: "${tracks}"}
