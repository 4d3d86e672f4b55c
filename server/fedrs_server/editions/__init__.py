"""The editions of a solved head. `loop` has the whole way, and the other modules have its steps."""
