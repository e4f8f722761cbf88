"""The keys of an ML-Agents trainer file, with their types, ranges and defaults as of its release 1.1."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from runner import setting

Shape = Literal["constant", "linear"]
Trainer = Literal["ppo", "sac", "poca"]


@dataclass
class Hyperparameters:
    """Those of every trainer. `HYPERPARAMETERS` says which each has."""

    batch_size: int = setting(1024, low=1)
    buffer_size: int = setting(10_240, low=1)
    learning_rate: float = setting(3e-4, low=0)
    learning_rate_schedule: Shape = setting("linear")
    beta: float = setting(5e-3, low=0)
    beta_schedule: Shape = setting("linear")
    epsilon: float = setting(0.2, low=1e-12)
    epsilon_schedule: Shape = setting("linear")
    lambd: float = setting(0.95, low=0, high=1)
    num_epoch: int = setting(3, low=1)
    shared_critic: bool = setting(False)
    buffer_init_steps: int = setting(0, low=0)
    tau: float = setting(0.005, low=0, high=1)
    steps_per_update: float = setting(1, low=0.001)
    reward_signal_steps_per_update: float | None = setting(None, low=0.001)
    init_entcoef: float = setting(1.0, low=1e-12)
    save_replay_buffer: bool = setting(False)


_ALL = [it.name for it in dataclasses.fields(Hyperparameters)]
HYPERPARAMETERS = {
    "ppo": _ALL[: _ALL.index("buffer_init_steps")],
    "poca": _ALL[: _ALL.index("shared_critic")],
    "sac": _ALL[: _ALL.index("beta")] + _ALL[_ALL.index("buffer_init_steps") :],
}
SAC_DEFAULTS = {"batch_size": 128, "buffer_size": 50_000, "learning_rate_schedule": "constant"}


@dataclass
class Memory:
    sequence_length: int = setting(64, low=1)
    memory_size: int = setting(128, low=2, high=16_384)


@dataclass
class Network:
    normalize: bool = setting(False)
    hidden_units: int = setting(128, low=1, high=65_536)
    num_layers: int = setting(2, low=0, high=100)
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] = setting("simple")
    memory: Memory | None = setting(None)
    goal_conditioning_type: Literal["hyper", "none"] = setting("hyper")
    deterministic: bool = setting(False)


@dataclass
class Extrinsic:
    gamma: float = setting(0.99, low=0, high=1)
    strength: float = setting(1.0)
    network_settings: Network | None = setting(None)


@dataclass
class Curiosity(Extrinsic):
    learning_rate: float = setting(3e-4, low=0)
    encoding_size: int | None = setting(None, low=1, high=65_536)


@dataclass
class RND(Curiosity):
    learning_rate: float = setting(1e-4, low=0)


@dataclass
class GAIL(Curiosity):
    use_actions: bool = setting(False)
    use_vail: bool = setting(False)
    demo_path: str = setting("")


@dataclass
class Signals:
    extrinsic: Extrinsic | None = setting(None)
    gail: GAIL | None = setting(None)
    curiosity: Curiosity | None = setting(None)
    rnd: RND | None = setting(None)


@dataclass
class Cloning:
    demo_path: str = setting("")
    steps: int = setting(0, low=0)
    strength: float = setting(1.0, low=0)
    samples_per_update: int = setting(0, low=0)
    num_epoch: int | None = setting(None, low=0)
    batch_size: int | None = setting(None, low=0)


@dataclass
class SelfPlay:
    save_steps: int = setting(20_000, low=1)
    team_change: int | None = setting(None, low=1)
    swap_steps: int = setting(2000, low=1)
    window: int = setting(10, low=1, high=10_000)
    play_against_latest_model_ratio: float = setting(0.5, low=0, high=1)
    initial_elo: float = setting(1200)


@dataclass
class Behavior:
    trainer_type: Trainer = setting("ppo")
    hyperparameters: Hyperparameters = setting({})
    network_settings: Network = setting({})
    reward_signals: Signals = setting({"extrinsic": {}})
    behavioral_cloning: Cloning | None = setting(None)
    self_play: SelfPlay | None = setting(None)
    init_path: str | None = setting(None)
    max_steps: int = setting(500_000, low=1)
    time_horizon: int = setting(64, low=1)
    keep_checkpoints: int = setting(5, low=0, high=10_000)
    # Where these are left out, Runner logs and saves more often than ML-Agents would.
    summary_freq: int | None = setting(None, low=1)
    checkpoint_interval: int | None = setting(None, low=1)
    even_checkpoints: bool = setting(False)
    threaded: bool = setting(False)
    # Of earlier releases.
    framework: str | None = setting(None)
    output_path: str | None = setting(None)


@dataclass
class Draw:
    seed: int = setting(-1)


@dataclass
class Constant(Draw):
    value: float = setting(0.0)


@dataclass
class Uniform(Draw):
    min_value: float = setting(0.0)
    max_value: float = setting(1.0)


@dataclass
class Gaussian(Draw):
    mean: float = setting(1.0)
    st_dev: float = setting(1.0, low=0)


@dataclass
class MultiRangeUniform(Draw):
    intervals: list[list[float]] = setting([[0, 1]])


SAMPLERS = {it.__name__.lower(): it for it in (Constant, Uniform, Gaussian, MultiRangeUniform)}


@dataclass
class Sampler:
    sampler_type: Literal["constant", "uniform", "gaussian", "multirangeuniform"]
    sampler_parameters: dict[str, Any]


@dataclass
class Criteria:
    behavior: str = setting("")
    measure: Literal["progress", "reward"] = setting("reward")
    threshold: float = setting(0.0)
    min_lesson_length: int = setting(0, low=0)
    signal_smoothing: bool = setting(True)
    require_reset: bool = setting(False)


@dataclass
class Lesson:
    value: float | Sampler
    name: str = setting("")
    completion_criteria: Criteria | None = setting(None)


@dataclass
class Parameter:
    curriculum: list[Lesson]


@dataclass
class Environment:
    env_path: str | None = setting(None)
    env_args: list[str] | None = setting(None)
    base_port: int = setting(5005, low=1, high=65_535)
    num_envs: int = setting(1, low=1, high=1024)
    num_areas: int = setting(1, low=1, high=100_000)
    timeout_wait: int | None = setting(None, low=1)
    seed: int = setting(-1, low=-1)
    max_lifetime_restarts: int = setting(10, low=-1)
    restarts_rate_limit_n: int = setting(1)
    restarts_rate_limit_period_s: int = setting(60)


@dataclass
class Engine:
    width: int = setting(84, low=1)
    height: int = setting(84, low=1)
    quality_level: int = setting(5, low=0)
    time_scale: float = setting(20, low=0.001)
    target_frame_rate: int = setting(-1, low=-1)
    capture_frame_rate: int = setting(60, low=0)
    no_graphics: bool = setting(False)
    no_graphics_monitor: bool = setting(False)


@dataclass
class Checkpoints:
    run_id: str | None = setting(None)
    results_dir: str | None = setting(None)
    initialize_from: str | None = setting(None)
    resume: bool = setting(False)
    load_model: bool = setting(False)
    force: bool = setting(False)
    train_model: bool = setting(False)
    inference: bool = setting(False)


@dataclass
class Torch:
    device: str | None = setting(None)


@dataclass
class TrainerFile:
    default_settings: Behavior | None = setting(None)
    behaviors: dict[str, Behavior] = setting({})
    environment_parameters: dict[str, Parameter] = setting({})
    env_settings: Environment = setting({})
    engine_settings: Engine = setting({})
    checkpoint_settings: Checkpoints = setting({})
    torch_settings: Torch = setting({})
    debug: bool = setting(False)
