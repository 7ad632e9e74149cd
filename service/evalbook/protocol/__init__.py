"""What the client and the server share: roles, limits, checks and the frame format."""
