"""A run's rounds: the engine, and the parts that it is composed of."""
