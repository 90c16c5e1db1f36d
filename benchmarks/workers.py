"""`segment` on one Dask worker and on two, each with one thread, on loopback: time, and the bytes that travel."""

import os
import sys
import tempfile
from pathlib import Path

from distributed import Client
from measuring import TZ, WATTSHED, measure
from scale import daily_exports

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "readings"))
from loopback import dask_cluster

METERS = 37_500
READINGS = METERS * 14 * 96


def moved_bytes(client: Client) -> tuple[int, int]:
    """What the workers have sent so far: to each other, and in all."""
    logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
    sends = [sent for log in logs.values() for sent in log]
    return sum(sent["compressed"] for sent in sends if sent["who"] in logs), sum(sent["compressed"] for sent in sends)


def main() -> None:
    one_core = os.environ | {"POLARS_MAX_THREADS": "1", "WATTSHED_THREADS": "1"}
    one_core["DASK_DISTRIBUTED__ADMIN__LOW_LEVEL_LOG_LENGTH"] = "1000000"
    print(f"| {READINGS / 1e6:.0f} million readings | Seconds | Between workers, MB | To the client, MB | Labels |")
    print("|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job = WATTSHED, "segment", daily_exports(folder, METERS), "--tz", TZ, "--quiet", "--out", folder / "out"
        print(f"| No cluster, two threads | {measure(*job, WATTSHED_THREADS='2')[0]:.1f} | | | |")
        labels = (folder / "out" / "labels.csv").read_bytes()
        for workers, name in (1, "One worker"), (2, "Two workers"):
            with dask_cluster(workers, one_core) as address, Client(address) as client:
                measure(*job, "--scheduler", address)  # the workers import and load their kernels
                before = moved_bytes(client)
                seconds, _ = measure(*job, "--scheduler", address)
                between, total = (now - then for now, then in zip(moved_bytes(client), before, strict=True))
            same = "the same" if (folder / "out" / "labels.csv").read_bytes() == labels else "DIFFERENT"
            print(f"| {name} | {seconds:.1f} | {between / 1e6:.0f} | {(total - between) / 1e6:.0f} | {same} |")


if __name__ == "__main__":
    main()
