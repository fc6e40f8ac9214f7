from htl_agent.cli.main import main

main()
