# Tars and one TSV or CSV of transcripts, such as metadata.csv beside clips/, to batches of filterbanks and bytes.
#   asrdata run recipes/tar_table.yaml "tars=clips/*.tar" table=metadata.csv
variables:
  tars:
  table:
  batch_seconds: 600
source:
  tar_table: {tars: "${tars}", table: "${table}"}
stages:
  - filter_duration: {min_seconds: 0.1, max_seconds: 40}
  - shuffle
  - batch_by_duration: {max_seconds: "${batch_seconds}"}
  - decode: {sample_rate: 16000}
  - fbank
  - encode_text
