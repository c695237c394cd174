"""The server and the demo page."""
