"""Puts the API and the pages together, guards and observes them, and serves them."""
