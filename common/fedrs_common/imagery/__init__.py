"""Images: finding, reading, dealing and masking them."""
