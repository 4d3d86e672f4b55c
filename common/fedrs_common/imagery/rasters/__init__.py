"""What a file says of its pixels: its bands, its masks and its place on the ground."""
