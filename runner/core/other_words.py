"""What Stable-Baselines3, CleanRL, RLlib and ML-Agents call our keys, so that an error can name ours."""

from collections.abc import Callable

#: By our key. A word under several keys means the one that the selected parts have. docs/glossary.md shows this table.
WORDS = {
    "steps": "total_timesteps n_timesteps max_steps",
    "study": "exp_name run_id",
    "root": "results_dir",
    "device": "torch_device",
    "init_from": "initialize_from",
    "log_every": "log_interval summary_freq",
    "behaviours": "behaviors",
    "agent": "algo trainer_type",
    "agent.hidden": "net_arch hidden_units fcnet_hiddens",
    "agent.activation": "activation_fn",
    "agent.normalise": "normalize norm_obs",
    "agent.orthogonal": "ortho_init",
    "agent.log_std": "log_std_init",
    "env.id": "env_id",
    "env.copies": "num_envs n_envs",
    "env.workers": "num_workers num_env_runners",
    "env.kwargs": "env_kwargs env_config",
    "env.max_episode_steps": "max_steps time_limit",
    "env.frame_stack": "n_stack",
    "updater.lr": "learning_rate policy_lr q_lr",
    "updater.gamma": "discount",
    "updater.horizon": "n_steps num_steps rollout_fragment_length",
    "updater.bootstrap_every": "time_horizon",
    "updater.batch_size": "minibatch_size train_batch_size",
    "updater.epochs": "n_epochs update_epochs num_epoch",
    "updater.gae_lambda": "lambd",
    "updater.clip": "clip_range clip_coef clip_param epsilon",
    "updater.value_clip": "clip_range_vf",
    "updater.entropy": "ent_coef entropy_coeff beta",
    "updater.temperature": "ent_coef alpha init_entcoef",
    "updater.learn_temperature": "autotune",
    "updater.beta": "temperature",
    "updater.critic_count": "n_critics",
    "updater.quantiles": "n_quantiles",
    "agent.quantiles": "n_quantiles",
    "updater.drop": "top_quantiles_to_drop_per_net",
    "updater.target_noise": "target_policy_noise policy_noise",
    "updater.buffer_size": "capacity",
    "updater.rollout_size": "buffer_size train_batch_size",
    "updater.value_weight": "vf_coef",
    "updater.standardise": "normalize_advantage norm_adv standardize",
    "updater.optimiser": "optimizer optimizer_class",
    "updater.warmup": "learning_starts buffer_init_steps",
    "updater.update_every": "train_freq train_frequency steps_per_update",
    "updater.target_every": "target_update_interval target_network_frequency",
    "updater.policy_delay": "policy_frequency",
    "updater.n_step": "n_steps",
    "updater.prioritised": "prioritized prioritized_replay",
    "replay.alpha": "alpha prioritized_replay_alpha",
    "replay.strategy": "goal_selection_strategy",
    "replay.goals": "n_sampled_goal",
    "replay.demos": "demos",
    "trainer.demos": "demo_path",
    "exploration.every": "sde_sample_freq",
    "exploration.log_std": "log_std_init",
    "exploration.sigma": "exploration_noise",
    "reward.env.scale": "norm_reward",
    "evaluator.every": "eval_freq",
    "evaluator.episodes": "n_eval_episodes",
    "callbacks.checkpoint.every": "save_freq checkpoint_interval",
}
#: Words whose value no key of ours takes as it is, and names of parts that are none here.
ADVICE = {
    "resume": "The same command resumes by itself. Leave it out.",
    "force": "To start again, give fresh=true",
    "no_graphics": "For a Unity game, give env.graphics=false",
    "cuda": "Give device=cuda or device=cpu",
    "track": "For Weights & Biases, give +callbacks=wandb",
    "tensorboard_log": "Give +callbacks=tensorboard",
    "capture_video": "Give +callbacks=video",
    "anneal_lr": "Give a schedule, such as updater.lr=linear:3e-4:0",
    "num_minibatches": "Give the size of one, as updater.batch_size",
    "num_layers": "Give the width of each, such as agent.hidden=[128,128]",
    "clip_vloss": "Give the range, such as updater.value_clip=0.2",
    "action_noise": "Give exploration=gaussian or exploration=ornstein_uhlenbeck, and exploration.sigma",
    **dict.fromkeys(
        ("start_e", "end_e", "exploration_initial_eps", "exploration_final_eps", "exploration_fraction"),
        "Give the start, the end and the share of the budget, as exploration.epsilon=linear:1:0.05:0.1",
    ),
    "use_sde": "Give exploration=sde",
    "replay_buffer_class": "Give replay=her, or replay._target_=FILE.py:CLASS",
    "policy": "The encoder is chosen from the observations. For your own, give encoder=FILE.py:CLASS",
    "policy_kwargs": "Give those as settings of the agent, such as agent.hidden=[64,64]",
    "dataset": "Give trainer.demos to learn from it alone, or replay.demos to start a replay with it",
    "agent=her": "Give an off-policy agent and replay=her",
    "agent=recurrent_ppo": "Give agent=ppo encoder=lstm",
    "agent=maskable_ppo": "Give agent=ppo, which heeds an env's masks by itself",
}


def our_keys(word: str) -> list[str]:
    """Those that another tool's word may mean. Most tools keep an updater's settings elsewhere, so those count too."""
    return [key for key, words in WORDS.items() if word in words.split() or key == f"updater.{word}"]


def translation(word: str, exists: Callable[[str], bool] = lambda key: True) -> str:
    """The end of an error about `word`, or nothing if it is no other tool's."""
    if keys := our_keys(word):
        if usable := [it for it in keys if exists(it)]:
            return f" Did you mean {' or '.join(usable)}?"
        return f" Runner's key is {' or '.join(keys)}, which the selected parts do not have."
    return f" {ADVICE[word]}" if word in ADVICE else ""


def flag_translation(flag: str, value: str) -> str:
    """The same for another tool's flag."""
    word = flag.lstrip("-").replace("-", "_")
    if word == "env":
        return f" A Unity game is given as env=unity env.path={value}, and any other env as env={value}"
    if keys := our_keys(word):
        return f" A setting is written {' or '.join(_assignment(key, value) for key in keys)}"
    return translation(word)


def _assignment(key: str, value: str) -> str:
    return f"env={value}" if key == "env.id" else f"{key}={value}"
