"""Using a translator. The way from texts to translations travels with the model, in `translation.py`."""
