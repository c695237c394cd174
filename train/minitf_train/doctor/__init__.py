"""What is wrong with a run, in plain words. `examination.py` puts the checks together."""
