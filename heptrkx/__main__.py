"""`python -m heptrkx`."""

import sys

from heptrkx.cli import main

if __name__ == "__main__":
    sys.exit(main())
