"""Run a program, and end it when whoever started us is gone, even after `kill -9`.

Spark's job server would otherwise go on with a job that nobody waits for, and keep its ports open.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

LOOK_EVERY_S = 0.2
GRACE_S = 3

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parent, program = os.getppid(), subprocess.Popen(sys.argv[1:])
    with suppress(KeyboardInterrupt):
        while os.getppid() == parent:
            with suppress(subprocess.TimeoutExpired):
                sys.exit(program.wait(LOOK_EVERY_S))
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)
    program.terminate()
    with suppress(subprocess.TimeoutExpired):
        program.wait(GRACE_S)
    program.kill()
