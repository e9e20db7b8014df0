"""`python -m clickgate` is the `clickgate` command."""

from clickgate.cli.app import main

if __name__ == "__main__":
    main()
