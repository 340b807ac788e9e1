"""One module per corpus layout, each a preset of stages."""
