"""Following models over time."""
