from cropsweep.cli import main

main()
