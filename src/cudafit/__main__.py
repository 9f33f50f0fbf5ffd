from cudafit.cli.main import main

main()
