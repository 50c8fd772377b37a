from a2a_grpc_bridge.cli import main

main()
