"""What a rank's processes, and the ranks, tell each other."""
