from htl_trainer.cli.main import main

main()
