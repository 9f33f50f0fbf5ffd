"""The only code that edits users' files."""
