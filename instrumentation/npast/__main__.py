from npast.cli import main

main()
