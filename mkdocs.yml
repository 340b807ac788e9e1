site_name: asrdata
site_description: Speech corpora to PyTorch batches
strict: true
use_directory_urls: false  # so that the built site opens from the disk

theme:
  name: material
  font: false  # it would be fetched from another host
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            # Griffe does not see the arguments of a msgspec Struct. tests/test_reference.py compares the real ones.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list

nav:
  - index.md
  - tutorial.md
  - How to:
      - how-to/own-corpus.md
      - how-to/own-format.md
      - how-to/own-stage.md
      - how-to/many-gpus.md
      - how-to/trainers.md
      - how-to/object-store.md
      - how-to/long-recordings.md
      - how-to/tts.md
      - how-to/speech-lm.md
      - how-to/changing-a-run.md
      - how-to/curating.md
      - how-to/slow-loading.md
      - how-to/moving-over.md
  - how-it-works.md
  - Reference:
      - reference/pipelines.md
      - reference/data.md
      - reference/corpora.md
      - reference/stages.md
      - reference/timing.md
      - reference/augmentation.md
      - reference/features.md
      - reference/tokens.md
      - reference/jobs.md
      - reference/extending.md
      - reference/commands.md
      - reference/recipes.md
      - reference/nemo-configs.md
      - reference/errors.md
      - reference/stored-files.md
  - performance.md
  - development.md
