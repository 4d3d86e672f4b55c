"""The rounds that train a model: the engine, its schedules and its step."""
