"""One text's whole way through a model: recorded once, and shown in a terminal, as a page or as a picture."""
