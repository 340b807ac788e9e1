"""Augmentation: of length, of the waveform and of features."""
