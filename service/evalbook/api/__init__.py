"""The HTTP interface: schemas, and views of a few lines over the services."""
