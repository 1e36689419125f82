"""Other tools' annotation formats, each read into the same `Annotations`."""
