"""The pieces that algorithms are made of. They take and give torch tensors, and choose the fastest way themselves."""

from runner.toolkit.adam import Adam
from runner.toolkit.arrays import array, detached, plain_torch, tensor
from runner.toolkit.batches import Batch, Rollout
from runner.toolkit.critics import ActionCritics, CentralCritic, ValueCritic
from runner.toolkit.devices import alike
from runner.toolkit.distributions import (
    Categorical,
    Distribution,
    Gaussian,
    Joint,
    squashed_gaussian,
    state_dependent_gaussian,
)
from runner.toolkit.kernels import Activation
from runner.toolkit.losses import (
    clipped_squared_error,
    clipped_surrogate,
    huber,
    mean_entropy,
    mean_lowest,
    policy_gradient,
    squared_error,
)
from runner.toolkit.mlp import MLP, RenormMLP
from runner.toolkit.modes import eval_mode
from runner.toolkit.moments import Moments, ReturnScale, standardise
from runner.toolkit.optimisers import Optimiser
from runner.toolkit.quantiles import lowest_atoms, quantile_huber
from runner.toolkit.ranks import all_gather, all_mean
from runner.toolkit.renorm import BatchRenorm
from runner.toolkit.replay import Replay, Sample
from runner.toolkit.returns import best_value, discounted_sums, td_target
from runner.toolkit.scalars import Loss, mean
from runner.toolkit.targets import Target

__all__ = [
    "MLP",
    "ActionCritics",
    "Activation",
    "Adam",
    "Batch",
    "BatchRenorm",
    "Categorical",
    "CentralCritic",
    "Distribution",
    "Gaussian",
    "Joint",
    "Loss",
    "Moments",
    "Optimiser",
    "RenormMLP",
    "Replay",
    "ReturnScale",
    "Rollout",
    "Sample",
    "Target",
    "ValueCritic",
    "alike",
    "all_gather",
    "all_mean",
    "array",
    "best_value",
    "clipped_squared_error",
    "clipped_surrogate",
    "detached",
    "discounted_sums",
    "eval_mode",
    "huber",
    "lowest_atoms",
    "mean",
    "mean_entropy",
    "mean_lowest",
    "plain_torch",
    "policy_gradient",
    "quantile_huber",
    "squared_error",
    "squashed_gaussian",
    "standardise",
    "state_dependent_gaussian",
    "td_target",
    "tensor",
]
