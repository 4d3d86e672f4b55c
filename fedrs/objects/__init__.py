"""Python objects in place of a config's names and folders."""
