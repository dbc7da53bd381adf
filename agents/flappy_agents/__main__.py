"""`python -m flappy_agents` runs the `flappy-gym` command."""

import sys

from flappy_agents.cli import main

if __name__ == "__main__":
    sys.exit(main())
