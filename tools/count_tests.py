"""Prints the totals of a Meson test log, counting the cases inside Catch2 and unittest runs."""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any


def number(pattern: str, text: str) -> int:
    match = re.search(pattern, text, re.MULTILINE)
    return int(match[1]) if match else 0


def count(test: dict[str, Any]) -> Counter[str]:
    if test["result"] == "SKIP":
        return Counter(skipped=1)
    output = (test.get("stdout") or "") + (test.get("stderr") or "")
    patterns = (r"^test cases: +(\d+)", r"assertions? in (\d+) test cases?\)", r"^Ran (\d+) tests?")
    total = max(1, *(number(pattern, output) for pattern in patterns))
    skipped = number(r"^(?:OK|FAILED) .*skipped=(\d+)", output)
    skipped += len(re.findall(r"^skipped: ", output, re.MULTILINE))
    failed = 0
    if test["result"] != "OK":
        patterns = (
            r"^test cases:.* (\d+) failed",
            r"^FAILED .*failures=(\d+)",
            r"^FAILED .*errors=(\d+)",
        )
        failed = max(1, sum(number(pattern, output) for pattern in patterns))
    return Counter(passed=max(0, total - failed - skipped), failed=failed, skipped=skipped)


def main() -> None:
    lines = Path(sys.argv[1]).read_text().splitlines()
    totals = sum((count(json.loads(line)) for line in lines), Counter[str]())
    if totals["skipped"]:
        print(f"{totals['skipped']} skipped; build/meson-logs/testlog.txt says what they need")
    print(f"{totals['passed']} passed, {totals['failed']} failed")


if __name__ == "__main__":
    main()
