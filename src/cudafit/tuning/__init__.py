"""Finds what switches cuDNN's tuning on, in users' files and their dependencies."""
