"""A station: its connection, its local work and its local state."""
