from egoveil.cli import main

main()
