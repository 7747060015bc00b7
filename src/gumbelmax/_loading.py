"""The lock held while code is imported or compiled on first use."""

# A fork runs the newest handlers first, and must not wait for our lock while it holds logging's, which imports need.
import logging  # noqa: F401
import os
import threading

LOADING = threading.RLock()

# A child forked in the middle of another thread's import or compilation would inherit locks that nobody releases.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release)
