"""The built-in stages, one module per family."""
