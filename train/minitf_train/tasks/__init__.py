"""Translation, language modelling and instruction tuning, behind the protocol in `task.py`."""
