"""What both sides of a run work out from its plan, so that nothing is negotiated."""
