"""Tables of what cannot be read from the machine at hand."""
