"""The entry point of `python -m dgbt`."""

from dgbt.cli import main

if __name__ == "__main__":
    main()
