"""What release 2 put into fingerprints that stations still hold."""

OF_EVERY_READER = {"release": 2}
"""Without it every share would get a new name, and every station would download its share again."""
