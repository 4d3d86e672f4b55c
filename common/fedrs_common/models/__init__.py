"""Models: their names, their blueprints, their networks and their weights."""
