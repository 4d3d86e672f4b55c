"""What people and monitoring see of a run: the dashboard, the report, the comparison and the metrics."""
