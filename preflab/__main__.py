from preflab.cli.main import main

main()
