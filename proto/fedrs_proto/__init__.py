"""The gRPC protocol of fedrs: .proto files and the stubs that `make stubs` generates from them."""
