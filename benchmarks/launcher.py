"""Run a command, and write its seconds and peak resident bytes to a file: REPORT_PATH COMMAND..."""

import os
import sys
import time

report_path, *command = sys.argv[1:]
environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, environment), 0)
with open(report_path, "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=file)
sys.exit(os.waitstatus_to_exitcode(status))
