"""What a station keeps on disk, and fetches when it lacks it."""
