"""Which labelled images an archive holds. Nothing is decoded to find out."""
