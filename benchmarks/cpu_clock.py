"""A callback that prints the CPU time of training alone, which tells more than the clock on a busy machine."""

import time

import runner


class CpuClock:
    @runner.hookimpl
    def on_train_begin(self) -> None:
        self.began = self.latest = time.process_time()

    @runner.hookimpl
    def on_boundary(self) -> None:
        self.latest = time.process_time()

    @runner.hookimpl
    def on_train_end(self) -> None:
        print(self.latest - self.began)


@runner.hookimpl
def runner_register(registry: runner.Registry) -> None:
    registry.add("callback", "cpu_clock", CpuClock)
