"""Scenes of the same ground on several dates, read as one."""
