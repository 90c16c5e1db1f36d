"""Speed and memory of the decoder, `learn`, `disaggregate` and the live path, on one core.

With --data, the homes are REDD's house 1 and gjw_1, the year being gjw_1 repeated. Without it they are simulated.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DAY_S = 86_400


def write_inputs(data, folder):
    import polars as pl
    from dbsi_homes import APPLIANCES

    from wattshed.simulation.home import simulate_home

    if data:
        home = pl.read_parquet(data / "homes" / "redd_1.parquet").select("timestamp", "mains", *APPLIANCES["redd_1"])
        mains = pl.read_parquet(data / "homes" / "gjw_1.parquet", columns=["timestamp", "mains"])
    else:
        home = simulate_home(13, 3).select("timestamp", "mains", "fridge", "dishwasher", "kettle", "dryer")
        mains = simulate_home(30, 1).select("timestamp", "mains")
    home[: 13 * DAY_S // 3].write_parquet(folder / "home.parquet")
    month = mains[: 30 * DAY_S]
    month.write_parquet(folder / "month.parquet")
    month.write_csv(folder / "month.csv")
    month[:DAY_S].write_csv(folder / "day.csv")
    months = [month.lazy().with_columns(pl.col("timestamp") + pl.duration(days=30 * n)) for n in range(13)]
    pl.concat(months).head(365 * DAY_S).sink_parquet(folder / "year.parquet", maintain_order=True)


def print_decoder_table():
    from functools import reduce

    import numpy as np
    from dbsi_synthetic import NOISE_STD, Problem, error
    from hmmlearn.hmm import GaussianHMM

    def ours(problem, observed):
        return problem.known()[0].decode(observed)

    def exact(problem, observed):
        sizes = [len(chain) for chain in problem.means]
        model = GaussianHMM(count := int(np.prod(sizes)), "spherical")
        model.means_ = problem.means[np.arange(len(sizes)), np.indices(sizes).reshape(len(sizes), -1).T].sum(1)
        model.transmat_, model.startprob_ = reduce(np.kron, problem.transitions), np.full(count, 1 / count)
        model.n_features, model.covars_ = observed.shape[1], np.full(count, NOISE_STD**2)
        return np.transpose(np.unravel_index(model.predict(observed), sizes))

    print("| decoder, 500 steps | chains | median ms | mean error |\n|---|--:|--:|--:|")
    for name, decode, chains in ("hmmlearn, exact", exact, 5), ("wattshed", ours, 5), ("wattshed", ours, 10):
        runs = []
        for rng in np.random.default_rng(0).spawn(5):
            problem = Problem.draw(rng, chains)
            outputs, observed = problem.run(rng)
            start = time.perf_counter()
            states = decode(problem, observed)
            runs.append((time.perf_counter() - start, error(problem.means[np.arange(chains), states], outputs)))
        seconds, errors = np.transpose(runs)
        print(f"| {name} | {chains} | {1000 * np.median(seconds):,.2f} | {errors.mean():.4f} |", flush=True)


def in_own_process(function, *arguments):
    """A child's peak memory counts its parent's, so this process must stay small."""
    process = multiprocessing.Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(process.exitcode)


def measure(command, folder):
    """Seconds and peak MB."""
    program, start = Path(sys.executable).with_name("wattshed"), time.perf_counter()
    with (folder / "day.csv").open() as day:
        child = subprocess.Popen([program, *command.split(), "-q"], cwd=folder, stdin=day, stdout=subprocess.DEVNULL)
        _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"wattshed {command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder that holds homes/NAME.parquet")
    data = parser.parse_args().data
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    in_own_process(print_decoder_table)
    commands = {
        "learn 4 appliances from 13 days at 3 s": "learn home.parquet --out model",
        "disaggregate a month at 1 Hz, Parquet": "disaggregate month.parquet --model model --format parquet",
        "disaggregate a month at 1 Hz, CSV": "disaggregate month.csv --model model",
        "disaggregate a year at 1 Hz, Parquet": "disaggregate year.parquet --model model --format parquet",
        "a day at 1 Hz through standard input": "disaggregate - --model model",
    }
    with tempfile.TemporaryDirectory() as name:
        in_own_process(write_inputs, data, folder := Path(name))
        for warm_up in "learn home.parquet --out model", "disaggregate day.csv --model model":
            measure(warm_up, folder)
        print("\n| command, end to end | seconds | peak MB |\n|---|--:|--:|")
        for title, command in commands.items():
            print("| {} | {:.1f} | {:.0f} |".format(title, *measure(command, folder)), flush=True)


if __name__ == "__main__":
    main()
