# The public names, by module and topic, with the members that are promised. docs/api.md is made from this and the code.
# `about` is for a name that has no docstring, or for what the docstring leaves to the manual.

runner:
  Scripts:
    train:
      about: "See [Python and notebooks](python.md)."
    sweep:
    start:
    compose:
    evaluate:
    play:
    export:
    RunFolder:
      about: "It serves as a path."
      members: __init__ under find dir exists record config state metrics curve frame policy_file checkpoints
    RunHandle:
      about: "It is a `RunFolder`. See [Control](control.md)."
      members: __init__ training pause resume stop save evaluate wait ask
    load_policy:
    Policy:
      members: act act_batch reset observation_space action_space
    InputError:
    RunError:
  Every plugin:
    hookimpl:
      about: Marks `runner_register`, and a callback's [events](plugins.md).
    hookspec:
      about: Declares a [hook of a plugin's own](plugins.md).
    Part:
      about: "It is the base for a new kind of part."
      members: __init__ settings context rng close uses
    Registry:
      members: add pair add_kind add_hooks add_reader
    setting:
    Constructor:
      members: target arguments
    Schedule:
      about: "Call it with the progress."
      members: __call__ start end share
    Interval:
      members: amount unit
    Counters:
      members: __init__ steps episodes updates seconds
    Cadence:
      members: __init__ due
    Config:
      about: "It also has each [key of the run](reference.md#the-run)."
      members: part parts of plain in_sweep refuse_unused
    Selection:
      members: name part where cls settings select
    Context:
      members: config spaces device behaviour folder note streams streams.generator streams.seed child build tensor
        emit rank ranks
    make_context:
      about: "It is for [unit tests](your-algorithm.md), and takes Gymnasium spaces."
    StandaloneContext:
      members: make random_steps
    Spaces:
      about: What a behaviour sees and does.
      members: observation.space observation.shape observation.fields observation.read observation.write action.space
        action.kind action.choices action.continuous
    Steps:
      members: observation action reward next_observation terminated truncated first valid extras lengths rows from_rows
        __len__
    Stateful:
      members: transient state_dict load_state_dict
    require:
    suggest:
    tell:
    Parser:
      about: An `argparse` parser for a command, whose mistakes are `InputError`s.
      members: __init__ read error
  Algorithms:
    Updater:
      members: __init__ Settings update observe ready steps_wanted make_optimiser make_value_critic make_action_critics
        estimate_values weights_replaced close settings context agent steps reward aux progress rng needs actions max_lag
        whole_episodes offline recurrent seeks_reward takes_tensors search_space check env_extras user_code input_files files_of_runs
        depends_on inner_parts
    ReplayUpdater:
      members: __init__ Settings learn bootstrap target targets_are_due sample reprioritise replay
    ReplayBuffer:
      members: __init__ Settings add draw look_ahead after reprioritise recurrent altered_observations batch close capacity
        added agent settings context rng
    Agent:
      members: __init__ Settings greedy explore act prepare features make_head settings spaces device progress encoder
        exploration warming_up noise_size offers explores learns actions
    NetworkSettings:
    CriticSettings:
    AgentProtocol:
    StochasticPolicy:
      members: distribution
    QFunction:
      members: values
    DeterministicPolicy:
      members: greedy explores
    ReparameterisedPolicy:
      members: sample
    Choice:
      about: The type of actions with their extras. Actions are int64 `[batch]` for one choice, and otherwise `[batch,
        size]`.
    Encoder:
      about: "Its `forward` is torch's."
      members: __init__ size memory_size unroll
    Exploration:
      members: __init__ __call__ settings needs keeps_noise
    RewardSignal:
      members: __init__ Settings __call__ observe update agent source
    AuxiliaryLoss:
      members: __init__ Settings loss attach observe update trains_encoder agent
    Cumulant:
      about: "See [Demons](demons.md)."
      members: __init__ __call__ together reads
    Continuation:
      members: __init__ __call__ together
    TargetPolicy:
      members: __init__ probabilities sample __call__
  Callbacks:
    RunView:
      members: config dir folder stage step counters progress recent_return evaluation stop checkpoint save_policy log
    Episode:
      members: behaviour total_reward length terminated step copy player number team lesson metrics
    Update:
      members: behaviour number metrics
    Evaluation:
      members: __init__ mean success returns lengths capped metrics behaviours
    Outcome:
      members: status error
  The other kinds of part:
    Env:
      members: Settings make_game many_players copies spaces start step close
    Game:
      members: reset step spaces over behaviour team players state_size configure snapshot restore needs_replay holders
        render close uses_globals
    Sighting:
      about: One player's result of a `Game`'s reset or step, as a tuple.
    Turn:
      members: copy episode player behaviour team observation mask reward terminated truncated first
    Evaluator:
      members: __init__ Settings evaluate settings context
    Behaviour:
      about: A name, an agent and an updater.
      members: __init__ name agent updater counters steps_wanted observe ready update
    Coach:
      members: __init__ lessons stand_in agent observe advance casts stage
    Lesson:
      members: name draw
    Trainer:
      members: __init__ advance stage lag whole_episodes offline
    Stage:
      about: What a trainer or a coach sees of the run.
      members: behaviours behaviour counters progress open_env set_lesson collector count learn log average
    Collector:
      about: Plays the agents in an env, and gathers their rows. `stage.collector(env)` makes one.
      members: tick cut waiting take drain episodes
    Tally:
      members: total steps episodes
    Launcher:
      members: __init__ Settings start ended admit slots stop close settings scratch stop_file
    Job:
      about: One run of a sweep, as plain data.
      members: run label dir cpus
    Ending:
      members: __init__ dir status error write read

runner.toolkit:
  Experience:
    Batch:
      members: __getitem__ __len__ discount
    Rollout:
      members: __init__ add predict values add_advantages minibatches
    Replay:
      members: __init__ add draw look_ahead __len__
    Sample:
      members: batch end reward discount weight bootstrap
    td_target:
    best_value:
    lowest_atoms:
    discounted_sums:
    standardise:
    all_mean:
    all_gather:
    Moments:
      members: __init__ add mean variance std count
    ReturnScale:
      members: __init__ observe __call__
  Networks:
    MLP:
      members: __init__ forward halves
    BatchRenorm:
      members: __init__ forward
    RenormMLP:
      members: __init__
    Activation:
      about: The type of a setting that names one.
    ValueCritic:
      members: __init__ of given loss
    CentralCritic:
      members: __init__ observe
    ActionCritics:
      members: __init__ forward lowest jointly
    Target:
      members: __init__ net follow
    Distribution:
      about: The base of a policy's distribution.
      members: log_prob entropy kl mode sample
    Categorical:
      members: __init__ of
    Gaussian:
      members: __init__
    Joint:
      members: __init__
    squashed_gaussian:
    state_dependent_gaussian:
  Losses:
    Loss:
      about: "`Loss()` is zero."
      members: __add__ __sub__ __mul__ __truediv__ __neg__ __float__ item backward
    Optimiser:
      about: 'The type of what `Updater.make_optimiser` gives: it has `minimise(loss, lr)`.'
    Adam:
      members: __init__ minimise step
    policy_gradient:
    clipped_surrogate:
    clipped_squared_error:
    mean_entropy:
    squared_error:
    huber:
    quantile_huber:
    mean:
    mean_lowest:
  Arrays:
    tensor:
    array:
    alike:
    detached:
    eval_mode:
    plain_torch:

runner.provisional:
  Names:
    StagePlan:
      about: A stage to run before training.
    RankPlan:
    EpisodeArrays:
    Budget:
    metric_key:
      about: A metric's key for a behaviour.
    DEFAULT:
      about: The name of a task's only behaviour.
    LIFE_LOST:
      about: The key of `info` that makes a row terminal for learning.
    TASK_REWARD:
      about: The key of `info` for the reward that is reported, where another is learned from.
    GROUP:
      about: The key of `info` for the number of a player's group.
    GROUP_REWARD:
      about: For the part of its reward that the whole group got.
    GROUP_MOMENT:
      about: 'For a part that asks for those two: the group''s episode, and its step in that.'
    GROUP_SHARE:
      about: And the player's reward, such that the members' sum counts the group's once.
    AGENT_NORMALISES:
      about: While a game is made, whether it may leave its wrappers' normalising to the agent.
    Observations:
    Transitions:
    EnvFactory:
    import_env_code:
    spare_env:
    running_tasks:
    Priorities:
    OwnGlobals:
    EnvGlobals:
    ResumableBatch:
    imports_torch:
    LARGEST_SEED:
      about: The largest seed that an env's `reset` is given.
    LIBRARIES:
      about: The packages whose envs are known to draw only on their own generator.
    capture:
    restore:
    Worker:
    WorkerLostError:
    WorkerServer:
    locked:
    is_locked:
    LockHeldError:
    choose_device:
      about: The device that a value of `device` means here.
    running_on:
    usable_cores:
    import_object:
    shown_path:
    import_run:
    Space:
    Axis:
    Sweep:
    JobProcesses:
    Sealed:
    PackedCode:
      about: A user's files, for another host.
    describe:
    build_settings:
    refuse_ambiguous:
    parse_value:
    read_document:
      about: Reads a YAML file.
    as_yaml:
    comparable_settings:
    refuse_reward_leak:
    flatten:
    reveal:
    redact:
    in_notebook:
    CellDisplay:
    conceal:
    open_saved:
    frames:
    picture:
    no_runs_under:
    saved_behaviour:
    read_policy:
      about: A policy file's contents.
    policy_file:
    changed_inputs:
    task_variants:
    read_archive:
    write_archive:
    FORMAT:
      about: The version of the stored formats that this Runner writes.
    migrate:
    weight_of:
    library:
    ArrayConverter:
    VectorCopies:
      about: A vector env, as an `Env` opens it.
    write_json:
      about: Writes a JSON file, whole or not at all.
    replacing:
    counts_as_zero:
    warn_of_unreported:
      about: Warns of keys in `env.log` that no episode reported.
    Identity:
    unwatched:
      about: A context in which the files that are read are no inputs of the run.
    START_DIR:
      about: The environment variable with the folder that the command was given in.
    ROW_KEYS:
      about: The keys of a row of metrics that are no metrics.
