"""The server, the demo page, and pictures of attention."""
