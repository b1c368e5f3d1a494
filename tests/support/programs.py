"""Skip a test on a machine that lacks a program which it needs."""

import shutil

import pytest


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"there is no {', '.join(missing)} on PATH")
