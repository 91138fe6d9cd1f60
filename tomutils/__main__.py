"""`python -m tomutils`, for where the command is not on the path."""

import sys

from tomutils.cli import main

if __name__ == "__main__":
    sys.exit(main())
