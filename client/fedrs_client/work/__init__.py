"""A station's answer to a task. None of it knows of gRPC, so the simulator runs it too."""
