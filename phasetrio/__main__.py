"""``python -m phasetrio``."""

import sys

from .trace._cli import main

if __name__ == "__main__":
    main(sys.argv[1:])
