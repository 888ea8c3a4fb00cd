from tabcap_cli.main import main

main()
