"""The tools that an agent may be given. `toolset.py` is the seam that all kinds stand behind."""
