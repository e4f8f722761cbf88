"""How much slower 1,000 demons train than one, on MiniGrid with the default encoder.

Each figure is steps for each second of this process's CPU time, from the first update to the last.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import runner

#: 250 features, each summed over two spans of time.
FAMILY = {"cumulant": "feature", "each": {"cumulant.index": "0..249", "continuation": [0.5, 0.9]}}
#: Each has a policy of its own, and every tenth is a control demon.
OFF_POLICY = {
    f"off_{number}": {
        "cumulant": {"name": "feature", "index": number},
        "continuation": 0.8,
        "policy": {"name": "fixed", "probabilities": [share, *[(1 - share) / 6] * 6]} if number % 10 else "greedy",
    }
    for number in range(500)
    for share in [(number + 1) / 1000]
}
HORDES = {1: {"value": {}}, 1000: {"on": FAMILY, **OFF_POLICY}}


class Clock:
    def __init__(self) -> None:
        self.readings: list[tuple[int, float]] = []

    @runner.hookimpl
    def after_update(self, run: runner.RunView) -> None:
        self.readings.append((run.step, time.process_time()))


def speed(agent: str, demons: dict[str, Any], steps: int) -> float:
    horde = {"demons": demons, "trains_encoder": True}
    if agent == "horde":
        config = {"agent": {"name": "horde", **horde}}
    else:
        config = {"agent": agent, "aux": {"name": ["horde"], "horde": horde}}
    with tempfile.TemporaryDirectory() as folder:
        file, clock = Path(folder, "demons.yaml"), Clock()
        file.write_text(json.dumps(config))
        quiet = ("callbacks=[]", "evaluators=[]", "evaluator.episodes=1", f"root={folder}")
        runner.train(str(file), "env=minigrid_doorkey", "preset=none", f"steps={steps}", *quiet, callbacks=[clock])
    (first_step, start), (last_step, end) = clock.readings[0], clock.readings[-1]
    return (last_step - first_step) / (end - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=["horde", "ppo"], help="horde, or agents to put demons beside")
    parser.add_argument("--steps", type=int, default=40_960)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    print(f"{'agent':8}{'1 demon':>10}{'1,000':>10}{'ratio':>8}")
    for agent in options.agents:
        runs = [[speed(agent, demons, options.steps) for demons in HORDES.values()] for _ in range(options.repeats)]
        one, thousand = map(statistics.median, zip(*runs, strict=True))
        print(f"{agent:8}{one:10,.0f}{thousand:10,.0f}{thousand / one:8.2f}", flush=True)


if __name__ == "__main__":
    main()
