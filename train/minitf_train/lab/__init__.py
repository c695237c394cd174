"""For learning by doing: exercises, sweeps and comparisons."""
