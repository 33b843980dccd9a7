"""The `nbayes` command, as `python -m nbayes`."""

from nbayes.cli.app import main

if __name__ == "__main__":
    main()
