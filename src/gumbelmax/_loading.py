"""The lock held while code is imported or compiled on first use."""

import os
import threading

LOADING = threading.RLock()

# A child forked in the middle of another thread's import or compilation would inherit locks that nobody releases.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOADING.acquire, after_in_parent=LOADING.release, after_in_child=LOADING.release)
