from fedrs.cli import main

main()
