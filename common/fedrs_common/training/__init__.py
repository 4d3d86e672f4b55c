"""Training and scoring on one machine's images."""
