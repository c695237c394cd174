"""Using a language model: generating, chatting, and answering from documents."""
