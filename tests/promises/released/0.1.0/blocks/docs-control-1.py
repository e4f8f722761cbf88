import runner

runs = [runner.start("agent=ppo", "env=cartpole", f"seed={seed}") for seed in range(3)]
runs[0].pause()
print([run.training for run in runs])  # [False, True, True]
print(runs[0].evaluate()["mean"])
runs[0].resume()
for run in runs:
    print(run.wait().record["eval"]["mean"])
