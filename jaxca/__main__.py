from jaxca.cli.app import main

main()
