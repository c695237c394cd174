"""Pretraining a language model on running text."""
