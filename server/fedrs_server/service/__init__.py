"""The coordinator's gRPC services, and the fleet of real stations behind them."""
