from cudafit.cli.main import script

script()
