from hinny.cli import main

main()
