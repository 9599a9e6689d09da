"""The host under test: `python -m soak.host FOLDER`.

For each line on stdin it prints how many blocks Python has allocated. It closes when stdin does.
"""

import faulthandler
import gc
import logging
import signal
import sys
from pathlib import Path

from callboard import Runtime

from .players import Stamps, functions

folder = Path(sys.argv[1])
logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s")
faulthandler.register(signal.SIGUSR1)
# So few script workers that scripts also give up their processes and are replayed.
with Runtime(workspace=folder, agents=functions(Stamps(folder)), resume=True, max_script_workers=3):
    for _ in sys.stdin:
        gc.collect()
        # Not gc.get_objects(), which breaks a tuple that another thread is still building.
        print(sys.getallocatedblocks(), flush=True)
