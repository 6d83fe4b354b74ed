"""One request of the online ranker. Its cost follows its candidates, never the number of groups."""

from fairlp._kernels.online.lookup import fingerprint, look_up, remember
from fairlp._kernels.online.request import serve

__all__ = ["fingerprint", "look_up", "remember", "serve"]
