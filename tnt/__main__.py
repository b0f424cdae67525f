from tnt.cli.main import main

main()
