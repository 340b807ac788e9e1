# The train_ds section of an existing NeMo config. Tarred and mixed sources are endless, hence --steps.
#   asrdata run recipes/nemo_config.yaml config=conformer.yaml --steps 100
variables:
  config:
  section: train_ds
source:
  from_nemo_config:
    path: "${config}"
    section: "${section}"
