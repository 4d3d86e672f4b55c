"""A real station that is killed at the step of a masked sum that DIE_AT names."""
