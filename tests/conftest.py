import os
import signal

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from fairlp._jit import always_compile

matplotlib.use("agg")
always_compile()  # else the first second of tests would never meet the compiled code
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored

# Derandomised, so that CI is repeatable. HYPOTHESIS_PROFILE=thorough searches afresh, for longer.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
_examples = 30 if os.getenv("NUMBA_DISABLE_JIT") else 60
settings.register_profile("quick", derandomize=True, max_examples=_examples, **_common)
settings.register_profile("thorough", max_examples=2000, **_common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
