"""The demo page, and pictures of attention."""
