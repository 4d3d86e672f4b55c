from fedrs_data_server.cli import main

main()
