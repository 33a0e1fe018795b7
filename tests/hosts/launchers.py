"""Runs the tests of launchers inside the lab. It takes unittest's options, such as `-k Srun`."""

import sys
import unittest
from pathlib import Path

from lab import isolate

if __name__ == "__main__":
    isolate()
    unittest.main(None, argv=["launchers", "discover", "-s", str(Path(__file__).parent), *sys.argv[1:]])
