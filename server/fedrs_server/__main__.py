from fedrs_server.cli import main

main()
