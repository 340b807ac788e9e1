# Speech to Mimi codes, and to their ids after a text vocabulary of 32,000.
#   asrdata export recipes/mimi_tokens.yaml out/codes corpus=shards/
#   asrdata export recipes/mimi_tokens.yaml out/tokens --format megatron corpus=shards/
variables:
  corpus:
  device: cpu
source:
  corpus: "${corpus}"
stages:
  - decode
  - codec_encode: {model: kyutai/mimi, codebooks: 8, device: "${device}"}
  - codec_tokenize:
      layout:
        name: mimi
        codebook_sizes: [2048, 2048, 2048, 2048, 2048, 2048, 2048, 2048]
        first_id: 32002
        special_tokens: {<SOA>: 32000, <EOA>: 32001}
        frame_rate: 12.5
      start: true
      end: true
