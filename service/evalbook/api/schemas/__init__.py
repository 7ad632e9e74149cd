"""Marshmallow schemas: what requests may hold, and what replies are dumped through."""
