"""What a search does whatever the method: its gallery, its hits and their pictures."""
