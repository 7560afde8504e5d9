"""Makes `python tests/fuzz` run a campaign."""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from fuzz.campaign import main

    sys.exit(main())
