"""``python -m modelly_spy``: the command, for an environment whose scripts are not on the path."""

import os
import sys

from ._command import binary

os.execve(binary(), ["modelly-spy", *sys.argv[1:]], os.environ | {"MODELLY_SPY_PYTHON": sys.executable})
