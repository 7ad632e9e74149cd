"""The HTTP interface: a file of short views for each resource."""
