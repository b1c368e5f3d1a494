"""Python imports this as it starts, in each process that a test's home begins."""

import os

import loopback_only

if loopback_only.LOG in os.environ:
    loopback_only.install()
