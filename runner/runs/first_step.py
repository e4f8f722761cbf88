"""Some mistakes in an env show only when it is stepped. They are found before the run has a folder."""

import contextlib

from runner.core.errors import InputError
from runner.envs.spare import spare_env
from runner.identity.hashing import Identity
from runner.system.failures import cause_of
from runner.training.collector import Collector
from runner.training.run import Run


def try_first_step(run: Run, identity: Identity) -> None:
    """Step a spare copy of the user's env once. Any fault but bad input is left for the run to meet and record."""
    if not identity.code:
        return
    context = run.context.child("first step", note=lambda *_, **__: None, emit=lambda *_, **__: None)
    try:
        env = spare_env(context, 1, apart=bool(context.config.part("env").settings.workers))
    except Exception as error:
        if any(getattr(part.settings, "every", None) for part in run.evaluators.parts.values()):
            cause = cause_of(error).strip().splitlines()[-1]
            raise InputError(
                "Evaluating during training needs one more copy of the env, which cannot be made, not even in another "
                f"process ({cause}).\nLeave out evaluator.every and stop_at_return. A vector env can instead be "
                "given state_dict and load_state_dict, so that evaluations borrow it."
            ) from None
        return
    with contextlib.closing(env):
        try:
            Collector(env, lambda name: run.behaviours[name].agent, record=False).tick()
        except InputError:
            raise
        except Exception:
            return
