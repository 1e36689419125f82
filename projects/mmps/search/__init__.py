"""What a search does whatever the method: its query, its gallery, its hits and their report."""
