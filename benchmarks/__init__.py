"""Speed beside the baselines: `python -m benchmarks`."""

import sys
from pathlib import Path

# Run from a checkout with nothing installed, as on a bare GPU image.
sys.path.insert(0, str(Path(__file__).parent.parent / "kernels"))
