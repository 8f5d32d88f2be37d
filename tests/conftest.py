from hypothesis import HealthCheck, settings

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "fixed", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("fixed")
