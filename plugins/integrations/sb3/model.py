"""A saved Stable-Baselines3 model as a finished run."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import runner
from runner import InputError, provisional, tell

from . import settings as translation
from .archive import Model, read_model
from .arguments import arguments_of
from .networks import Networks, Tensors, convert, networks_of, prefixed
from .normalising import HOW_TO_SAVE, Statistics, shows_vecnormalize
from .spaces import check_actions, inputs_of

#: The keys that the model decides, and those for where a run's weights come from.
_FIXED = ("agent", "encoder", "steps", "episodes", "updates", "init_from", "continue_from", "frozen", "behaviours")
_EXTRACTORS = "stable_baselines3.common.torch_layers."
_CRITICS = {"ppo": 1, "a2c": 1, "dqn": 0, "ddpg": 1, "sac": 2, "td3": 2}
_SETTING_FOR = {"learning_rate": "updater.lr", "clip_range": "updater.clip", "train_freq": "updater.update_every"}
_VECNORMALIZE = "VecNormalize"


def import_model(
    path: Path, overrides: Sequence[str], normaliser: Path | None = None, without: Collection[str] = ()
) -> runner.RunFolder:
    """`without` are the model's settings that are to be left out."""
    model, keys = read_model(path), [it.lstrip("+~").partition("=")[0] for it in overrides]
    for key in keys:
        if key.partition(".")[0] in _FIXED or key == "updater":
            raise InputError(f"{key} is decided by {path}. Import it first, and then train on with init_from.")
    if not {"env", "env.id"} & {*keys}:
        raise InputError(f"{path} does not say which env it is for. Add one, such as env=CartPole-v1")
    try:
        steps = max(int(model.data["num_timesteps"]), 1)
        given, unreadable = arguments_of(model)
        translation.check_data(given, path)
        _refuse_other_policies(model, given, without)
        networks, divides_images = networks_of(model), given.pop("normalize_images", True)
        translation.leave_out(given, [it for it in without if it != _VECNORMALIZE], path)
        if given.get("n_critics") == _CRITICS[model.algorithm]:
            del given["n_critics"]
        settings = translation.translate(model.algorithm, given) | networks.settings() | {"steps": steps}
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged, or is not from Stable-Baselines3 2.x ({error!r}).") from None
    translation.refuse_rest(given, path)
    statistics = Statistics(normaliser, steps) if normaliser else None
    config = translation.compose(settings | (statistics.settings() if statistics else {}), overrides)
    lacking = {it: _SETTING_FOR[it] for it in unreadable if _SETTING_FOR[it] not in keys}
    loader = _Loader(model, networks, divides_images, statistics, _VECNORMALIZE in without)
    origin = {
        "library": "Stable-Baselines3",
        "file": path.name,
        "sha256": model.sha256,
        "normaliser": statistics.sha256 if statistics else None,
        "left_out": [*without, *lacking, *([] if loader.takes_critics else ["critics"])],
    }
    folder = Path(config.root, config.study, f"sb3-{model.algorithm}-{model.sha256[:8]}", f"seed-{config.seed}")
    config = dataclasses.replace(
        config, run_dir=config.run_dir or str(folder), arguments=("import", str(path), *overrides)
    )
    run: runner.RunFolder = provisional.import_run(config, loader.load, origin)
    for name, key in lacking.items():
        tell(f"{name} is saved only as Python code, which is never run. When you train on, give {key}", "warning")
    if not loader.takes_critics:
        cause = "there is another number of them" if networks.shares_features else "they have a CNN of their own"
        tell(f"The critics cannot be carried over, as {cause}. Training will start new ones.", "warning")
    if not (statistics or loader.raw or model.algorithm in translation.ON_POLICY):
        tell("Such a model does not record VecNormalize. If it was trained under that, add --normaliser", "note")
    if "updater.value_clip" in settings:
        tell(translation.VALUE_CLIP_NOTE, "note")
    if config.part("env").settings.frame_stack > 1:
        tell("Before an episode's first frame, VecFrameStack stacks zeros, and env.frame_stack that frame.", "note")
    return run


def _refuse_other_policies(model: Model, given: dict[str, Any], without: Collection[str]) -> None:
    """What changes the actions, so that `--without` cannot leave it out."""
    if given.get("squash_output"):
        raise InputError(f"{model.path} has squash_output=True. Runner's on-policy agents clip their actions.")
    if given.get("use_sde") and (fixed := {"use_sde", "clip_mean"} & {*without}):
        raise InputError(f"--without {min(fixed)}: that is a part of the policy in {model.path}. Leave it in.")
    extractor = given.pop("features_extractor_class", _EXTRACTORS)
    if not extractor.startswith(_EXTRACTORS):
        raise InputError(
            f"{model.path} has features_extractor_class={extractor}, whose code is not in the file.\n"
            "Only FlattenExtractor, NatureCNN and CombinedExtractor can be carried over."
        )


@dataclasses.dataclass(frozen=True)
class _Loader:
    model: Model
    networks: Networks
    divides_images: bool
    statistics: Statistics | None
    #: Whether the user has said that observations were not normalised.
    raw: bool

    @property
    def takes_critics(self) -> bool:
        return self.networks.shares_features and len(self.networks.critics) == _CRITICS[self.model.algorithm]

    def load(self, behaviour: runner.Behaviour) -> Tensors:
        """Give the agent its weights, and return the updater's."""
        agent, spaces = behaviour.agent, behaviour.agent.spaces
        check_actions(self.model, spaces)
        inputs = inputs_of(self.model, spaces, self.divides_images)
        weights, critics = convert(self.networks, inputs, spaces)
        agent.load_state_dict(dict(agent.named_buffers()) | weights)
        statistics = self.statistics
        if statistics and agent.settings.normalise:
            moments = statistics.of_observations(inputs, spaces)
            agent.normaliser.refresh(moments)  # type: ignore[union-attr]
        elif spaces.normalised:
            raise InputError(
                "The env's wrappers normalise observations. Give their statistics with --normaliser FILE.npz"
            )
        elif not (statistics or self.raw) and shows_vecnormalize(self.model, spaces.observation.space):
            raise InputError(
                f"{self.model.path} was trained under VecNormalize, and would act wrongly without it. {HOW_TO_SAVE}\n"
                f"If observations were not normalised, add --without {_VECNORMALIZE}"
            )
        if statistics and "ret_var" in statistics.arrays:
            behaviour.updater.reward.parts["env"].scale.moments = statistics.of_returns()  # type: ignore[union-attr]
        return self._of_updater(critics) if self.takes_critics else {}

    def _of_updater(self, critics: Sequence[Tensors]) -> Tensors:
        algorithm, temperature = self.model.algorithm, self.networks.log_temperature
        name = {"ppo": "critic.", "a2c": "critic.", "ddpg": "critic.nets.{}."}.get(algorithm, "critics.nets.{}.")
        tensors = {} if temperature is None else {"log_temperature": temperature}
        for index, critic in enumerate(critics):
            tensors |= prefixed(name.format(index), critic)
        return tensors
