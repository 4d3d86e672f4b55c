from fedrs_client.cli import main

main()
