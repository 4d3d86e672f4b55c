"""Measurements of speed, bytes and accuracy. docs/benchmarks.md gives each one's command and result."""
