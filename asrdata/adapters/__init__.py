"""Adapters for trainers and for `datasets`: the only code that touches their private names."""
