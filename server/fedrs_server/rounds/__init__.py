"""A run's rounds."""
