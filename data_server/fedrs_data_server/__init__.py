"""The data server, which deals images to stations and sends only their visible patches."""
