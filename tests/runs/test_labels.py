"""`label=` names a run's group, and decides nothing else."""

from support import TINY, fingerprint, train

from runner.config.compose import compose
from runner.sweeps.job import Job
from runner.sweeps.sweep import Sweep


def test_the_last_label_given_holds_and_the_run_stays_the_same():
    run = train(*TINY, "label=1e-3", "stop_after=32")
    assert train(*TINY).dir == run.dir and run.config["label"] == "1e-3"
    weights, record = fingerprint(run), run.record
    assert train(*TINY, "label=~PPO, $5 & λ").config["label"] == "~PPO, $5 & λ"
    with Sweep() as sweep:
        sweep.add([Job.of(compose([*TINY, "callbacks=[]", "label=From a sweep"]), "")])
        assert not sweep.pending
    assert run.config["label"] == "From a sweep"
    assert not train(*TINY, "label=").config["label"]
    assert (fingerprint(run), run.record) == (weights, record)
