"""gRPC as all three programs use it: channels, servers and who may call what."""
