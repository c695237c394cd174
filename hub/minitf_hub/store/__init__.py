"""Model folders and adapters, their cards, and the Hugging Face Hub."""
