"""Watches on a history, and the alerts that they send to webhooks."""
