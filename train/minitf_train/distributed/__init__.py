"""Devices and processes. A run on one CPU takes the same path as a run on many GPUs."""
