"""What the Numba kernels of features and decoders share. Importing a module of this package imports Numba."""
