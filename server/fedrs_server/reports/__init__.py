"""What people and monitoring see of a run: the summary, the report, the dashboard and the metrics."""
