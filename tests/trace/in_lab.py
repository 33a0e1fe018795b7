"""Runs tests inside the lab. It takes unittest's arguments."""

import sys
import unittest
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parent.parent / "hosts"))
    from lab import isolate

    isolate()
    unittest.main(None)
