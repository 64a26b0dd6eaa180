from fastnorm.cli import main

main()
