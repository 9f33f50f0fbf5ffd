"""Runs `cudafit snapshot` on the nodes that the user names, through Slurm or SSH."""
