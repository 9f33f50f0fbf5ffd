"""The only code that writes users' files."""
