"""The frozen encoders, and the one cache that keeps their features, or decoded images, by content."""
