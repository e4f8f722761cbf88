@runner.hookimpl
def runner_register(registry):
    registry.add("updater", "demo", DemoUpdater)
    registry.pair("demo", agent="stochastic", updater="demo")
