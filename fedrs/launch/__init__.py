"""A federation as real processes on this machine, or as Kubernetes objects."""
