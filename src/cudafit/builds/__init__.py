"""Reads source trees, plans the edits that make them build, and runs their builds."""
