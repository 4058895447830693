"""Process settings for the local executor's fork server, which imports this module first. Do not import it elsewhere.

The fork server only imports libraries and forks the workers.
"""

import atexit
import gc
import os
import signal

# The imports create about a million objects that stay reachable, so garbage collection would only slow them down.
gc.disable()
# The parent process handles Ctrl-C and terminates the workers.
signal.signal(signal.SIGINT, signal.SIG_IGN)
# Skip interpreter finalization: there is nothing to clean up, and a pipe that reads the command's output stays open
# until this process exits.
atexit.register(os._exit, 0)
