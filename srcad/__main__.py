"""`python -m srcad`."""

import sys

from srcad.aot.cli import main

if __name__ == "__main__":
    sys.exit(main())
