"""The soak's command, its timetable and its summary. It needs Linux.

Hosts are killed in the first half. One host then lives through the second, where a leak would show.
The seed fixes the jobs and the dice, but not how the machine interleaves them.
"""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from support.model_server import ModelServer

from .breach import Breach
from .driver import Driver
from .players import Model, Stamps
from .processes import adopt_orphans, kill_orphans
from .samples import Sample

_SAMPLES = 4


def soak(driver, seconds):
    half = time.monotonic() + seconds / 2
    driver.open_host()
    while (left := half - time.monotonic()) > 0:
        # Some die while they are still taking up their predecessor's runs.
        life = driver.chance.uniform(0, 2) if driver.chance.random() < 0.3 else driver.chance.uniform(5, 25)
        driver.work(min(life, left))
        driver.kill_host()
        driver.server.requests.clear()
    for number in range(_SAMPLES):
        driver.work(seconds / 2 / _SAMPLES)
        if not number:
            driver.finish_jobs()
            driver.fill_thread_pool()
        driver.sample()
        driver.server.requests.clear()
    driver.host.end()
    driver.audit()


def summarise(driver, seconds):
    def counts(counter):
        return ", ".join(f"{count:,} {name}" for name, count in sorted(counter.items()))

    print(f"{seconds / 60:.1f} minutes, on {sum(os.times()[:4]) / seconds:.2f} of a core")
    print(f"Jobs that ended as they should: {counts(driver.endings)}")
    print(f"Tasks: {counts(driver.tasks)}")
    print(f"Disturbances: {counts(driver.disturbances)}, {driver.server.script.refusals:,} 429s")
    print(f"Clean audits by doctor: {driver.audits}")
    print("The last host, at its quiet points:")
    for row in (Sample._fields, *driver.samples):
        print("".join(f"{each:>13}" for each in row))


def main():
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="callboard-soak-")).resolve()
    print(f"Seed {options.seed}, in {folder}", flush=True)
    adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began, stamps, failure = time.monotonic(), Stamps(folder), None
    with ModelServer(Model(stamps, options.seed)) as server:
        driver = Driver(folder, options.seed, server, stamps)
        try:
            soak(driver, options.minutes * 60)
        except Exception as error:
            failure = str(error) if isinstance(error, Breach) else traceback.format_exc()
            if driver.host:
                driver.host.log_stacks()
                time.sleep(1)
        finally:
            kill_orphans()
    summarise(driver, time.monotonic() - began)
    if failure:
        print(f"BREACH: {failure}\nThe root and host.log are kept in {folder}")
        return 1
    shutil.rmtree(folder)
    print("No breach.")
    return 0


sys.exit(main())
