"""Federated learning for remote-sensing imagery."""
