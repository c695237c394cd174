"""The details of the stages that `trainer.py` lists."""
