"""Measurements of quality, speed and memory. Run each from the checkout, as `python -m benchmarks.NAME`."""

from minitf_train.cli.startup import reuse_memory

reuse_memory()  # for the peers too, which train in this process
