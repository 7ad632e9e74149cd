"""From bytes to a checked table of pairs, and back."""
