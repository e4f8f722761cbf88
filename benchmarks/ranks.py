"""Two ranks against two separate runs side by side, on `ppo_batched` with 1,024 copies each. Needs two quiet cores.

python benchmarks/ranks.py [--steps 2000000] [--repeats 3]
"""

import argparse
import math
import statistics
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from measuring import RUNNER, WORKLOADS, cores, measure

import runner

COPIES, BATCH, FRAMES = 1024, 8192, 1 << 17
#: The network that the estimate assumes: bytes a second, and seconds for one message.
BANDWIDTH, LATENCY = 10e9 / 8, 50e-6


def train(words: Sequence[str], on: Sequence[int]) -> dict[str, Any]:
    """MLflow is off on both sides, as its uploader would need a third core."""
    quiet = ("callbacks=[checkpoint]", "evaluator.episodes=1", "device=cpu", "run_dir=run")
    with tempfile.TemporaryDirectory() as folder:
        measure([*RUNNER, WORKLOADS / "ppo_batched.yaml", *quiet, *words], on, folder)
        return runner.RunFolder(f"{folder}/run").record


def rate(record: dict[str, Any]) -> float:
    return record["steps"] / record["seconds"]["train"]


def exchange_seconds(ranks: int, calls: float, size: float, pair: float, averaged: bool) -> float:
    """For one update. `pair` is what one exchange takes between two ranks here, without waiting for the slower."""
    # Each rank sends to every other, in padded frames. A gradient that is too large for those goes twice round a ring.
    ring = averaged and size * ranks > FRAMES
    direct = pair * math.log2(ranks) + LATENCY + max(FRAMES, 0 if ring else size * ranks) / BANDWIDTH
    return calls * (direct + ring * 2 * (ranks - 1) * (LATENCY + size / ranks / BANDWIDTH))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2_000_000, help="for each rank, and each separate run")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if len(both := cores(2)) < 2:
        sys.exit("This needs two cores.")
    doubled = (f"steps={2 * options.steps}", f"env.copies={2 * COPIES}", f"updater.batch_size={2 * BATCH}")
    trials = []
    for seed in range(100, 100 + options.repeats):
        with ThreadPoolExecutor(2) as pool:
            words = [(f"steps={options.steps}", f"seed={seed + 100 * it}") for it in (0, 1)]
            apart = list(pool.map(train, words, [[core] for core in both]))
        together = train((*doubled, f"seed={seed}", "trainer=distributed", "trainer.ranks=2"), both)
        trials.append((rate(together) / sum(map(rate, apart)), apart, together))
    shares = sorted(share for share, _, _ in trials)
    share, apart, together = next(it for it in trials if it[0] == statistics.median_low(shares))
    print(f"Two separate runs take {sum(map(rate, apart)):,.0f} steps/s together, and two ranks {rate(together):,.0f}.")
    print(f"That is {share:.0%} (the bar is 85%), from {shares[0]:.0%} to {shares[-1]:.0%} over {len(shares)} trials.")
    print(f"CPU: {together['hardware']['cpu']}\n")

    updates = together["updates"]
    regular = {topic: it for topic, it in together["exchanges"].items() if it["calls"] >= updates}
    print("| Exchange | In an update | Bytes each | ms each, with waiting |\n|---|--:|--:|--:|")
    for topic, it in regular.items():
        calls = it["calls"]
        print(f"| {topic} | {calls / updates:.0f} | {it['bytes'] / calls:,.0f} | {1e3 * it['seconds'] / calls:.2f} |")

    pair = min(it["seconds"] / it["calls"] for it in regular.values())
    alone = statistics.fmean(it["seconds"]["train"] / it["updates"] for it in apart)

    def exchanges(ranks: int) -> float:
        each = (
            (it["calls"] / updates, it["bytes"] / it["calls"], topic == "gradient") for topic, it in regular.items()
        )
        return sum(exchange_seconds(ranks, calls, size, pair, averaged) for calls, size, averaged in each)

    # What the exchanges do not explain is waiting for the slowest rank, which grows as the largest of N normals does.
    waiting = max(0.0, together["seconds"]["train"] / updates - alone - exchanges(2))
    print("\nAn estimate, not a measurement, for 10 Gbit/s and 50 µs a message:\n")
    print("| Ranks | ms of exchanges in an update | Share of separate runs' rate |\n|--:|--:|--:|")
    for ranks in (8, 64):
        seconds = alone + exchanges(ranks) + waiting * math.sqrt(math.log2(ranks))
        print(f"| {ranks} | {1e3 * exchanges(ranks):.0f} | {alone / seconds:.0%} |")


if __name__ == "__main__":
    main()
