from tablehaul.cli.main import main

main()
