"""Real processes, a proxy and a scripted station, for tests and benchmarks to share."""
