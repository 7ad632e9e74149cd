"""Logging, finding, editing and deleting runs."""
