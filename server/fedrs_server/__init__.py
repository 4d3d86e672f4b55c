"""The coordinator: its round engine, run folder and gRPC services."""
