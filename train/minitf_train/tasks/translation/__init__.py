"""Translation, from pairs of sentences to BLEU."""
