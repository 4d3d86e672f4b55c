"""The authority, the kits that it signs, and the folder that holds them."""
