"""Runs a PyTorch model on a padded input, so that it gives the result of the unpadded one."""
