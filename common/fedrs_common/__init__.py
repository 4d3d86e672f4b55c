"""What the coordinator, the stations and the data server have in common."""
