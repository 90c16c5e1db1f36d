"""Rebuild the figures on docs/performance.md. Run it while nothing else does.

Each table there stands between `<!-- SCRIPT ARGUMENTS -->` and `<!-- end -->`, and is what that script prints.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
MARK = re.compile(r"<!-- (\w+\.py.*?) -->")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="marks to rebuild, such as reading.py; by default all")
    parser.add_argument("--data", required=True, help="the folder of real data that docs/performance.md describes")
    arguments = parser.parse_args()
    for mark in MARK.findall(PAGE.read_text()):
        if arguments.only and mark not in arguments.only:
            continue
        print(mark, file=sys.stderr)
        script, *options = (arguments.data if word == "DATA" else word for word in mark.split())
        table = subprocess.run([sys.executable, HERE / script, *options], stdout=subprocess.PIPE, text=True, check=True)
        before, start, rest = PAGE.read_text().partition(f"<!-- {mark} -->")
        PAGE.write_text(f"{before}{start}\n\n{table.stdout.strip()}\n\n{rest[rest.index('<!-- end -->') :]}")


if __name__ == "__main__":
    main()
