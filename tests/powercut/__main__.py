"""Cuts the power under each process, then upsets a whole system, and checks what they promise."""

import argparse
import json
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.powercut.campaign import WITNESSES, removable_sites, run_seed, scenario_of, witness_of
from tests.powercut.trial import workplace
from tests.whole_system import trial as whole_system


def _name(seed):
    return scenario_of(seed).__name__.rpartition(".")[2]


def _replay(seed):
    outcome = run_seed(seed)
    print(*outcome.trace, sep="\n")
    if outcome.error:
        traceback.print_exception(outcome.error, file=sys.stdout)
    print(f"Seed {seed} ({_name(seed)}) {'fails' if outcome.error else 'passes'}.")
    return outcome.error is None


def _summary(seed):
    outcome = run_seed(seed)
    counts = Counter(line.split()[0] for line in outcome.trace if line.startswith(("POWER", "KILL", "E")))
    return outcome.error and repr(outcome.error), counts


def _campaign(seeds, pool):
    started_s, counts = time.monotonic(), Counter()
    for seed, (error, faults) in zip(seeds, pool.map(_summary, seeds, chunksize=50), strict=True):
        counts.update(faults, failed=bool(error))
        if error:
            print(f"scripts/crash --seed {seed}  # {_name(seed)}: {error[:200]}", flush=True)
    print(
        f"{counts['failed']:,} of {len(seeds):,} seeds failed, in {time.monotonic() - started_s:.0f} s: "
        f"{counts['POWER']:,} power cuts, {counts['KILL']:,} kills, {counts['ENOSPC']:,} calls failed with "
        f"ENOSPC and {counts['EIO']:,} with EIO."
    )
    return not counts["failed"]


def _replay_system(seed):
    error, trace = whole_system.run_seed(seed)
    print(*trace, sep="\n")
    if error:
        traceback.print_exception(error, file=sys.stdout)
    print(f"Seed {seed} (whole system) {'fails' if error else 'passes'}.")
    return error is None


def _system_error(seed):
    error, _ = whole_system.run_seed(seed)
    return error and repr(error)


def _system_campaign(seeds, pool):
    started_s, failed_count = time.monotonic(), 0
    for seed, error in zip(seeds, pool.map(_system_error, seeds, chunksize=5), strict=True):
        if error:
            failed_count += 1
            print(f"scripts/crash --only system --seed {seed}  # {error[:200]}", flush=True)
    elapsed_s = time.monotonic() - started_s
    print(f"{failed_count:,} of {len(seeds):,} whole-system seeds failed, in {elapsed_s:.0f} s.")
    return not failed_count


def _remove_syncs(pool):
    sites, witnesses = removable_sites(), {}
    for site, seed in zip(sites, pool.map(witness_of, sites), strict=True):
        print(f"{site}: {'NOT CAUGHT' if seed is None else f'caught by seed {seed}'}", flush=True)
        witnesses |= {} if seed is None else {str(site): seed}
    WITNESSES.write_text(json.dumps(witnesses, indent=1) + "\n")
    return len(witnesses) == len(sites)


def main():
    parser = argparse.ArgumentParser("scripts/crash", description=__doc__)
    parser.add_argument("--only", choices=["power", "system"], help="run only that kind of seed")
    parser.add_argument("--seed", type=int, help="replay one seed, listing each call to the disk")
    parser.add_argument(
        "--syncs", action="store_true", help="remove each sync, and find a seed that catches it"
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed (default: %(default)s)")
    parser.add_argument(
        "--count", type=int, help="how many seeds (default: 10,000 of power, 5,000 of system)"
    )
    parser.add_argument(
        "--jobs", type=int, default=os.cpu_count(), help="how many processes (default: one a core)"
    )
    options = parser.parse_args()
    if options.seed is not None:
        return (_replay_system if options.only == "system" else _replay)(options.seed)
    workplace()  # Made here, so that it is removed however the workers end.
    with ProcessPoolExecutor(options.jobs) as pool:
        if options.syncs:
            return _remove_syncs(pool)
        campaigns = {"power": (_campaign, 10_000), "system": (_system_campaign, 5_000)}
        passed = [
            run(range(options.first, options.first + (options.count or count)), pool)
            for kind, (run, count) in campaigns.items()
            if options.only in (None, kind)
        ]
    return all(passed)


sys.exit(not main())
