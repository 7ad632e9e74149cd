"""Arrays of any length in bounded memory: read a chunk at a time, and spilled to disk to be sorted."""
