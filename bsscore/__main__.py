"""`python -m bsscore`."""

import sys

from bsscore.cli import main

if __name__ == "__main__":
    sys.exit(main())
