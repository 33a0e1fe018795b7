"""Runs tests inside the lab. It takes the folder of the built programs, and then unittest's arguments."""

import shutil
import sys
import unittest
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parent.parent))
    from lab import isolate
    from ranks import TOOLS

    isolate()
    shutil.copytree(sys.argv[1], TOOLS)
    unittest.main(None, argv=["hosts", *sys.argv[2:]])
