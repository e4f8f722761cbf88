"""The pieces that algorithms are made of. They take and give torch tensors, and choose the fastest way themselves."""

from runner.toolkit.adam import Adam
from runner.toolkit.arrays import array, plain_torch, tensor
from runner.toolkit.batches import Batch, Rollout
from runner.toolkit.critics import ValueCritic
from runner.toolkit.distributions import Categorical, Distribution, Gaussian, Joint
from runner.toolkit.gradients import Loss
from runner.toolkit.losses import (
    clipped_surrogate,
    huber,
    mean,
    mean_entropy,
    policy_gradient,
    squared_error,
)
from runner.toolkit.mlp import MLP, Activation
from runner.toolkit.moments import Moments, Normaliser, ReturnScale, standardise
from runner.toolkit.returns import discounted_sums, gae, td_target

__all__ = [
    "MLP",
    "Activation",
    "Adam",
    "Batch",
    "Categorical",
    "Distribution",
    "Gaussian",
    "Joint",
    "Loss",
    "Moments",
    "Normaliser",
    "ReturnScale",
    "Rollout",
    "ValueCritic",
    "array",
    "clipped_surrogate",
    "discounted_sums",
    "gae",
    "huber",
    "mean",
    "mean_entropy",
    "plain_torch",
    "policy_gradient",
    "squared_error",
    "standardise",
    "td_target",
    "tensor",
]
