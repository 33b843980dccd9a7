"""Vowpal Wabbit, one against all in one pass: train DATA MODEL CLASSES, or predict DATA MODEL OUTPUT"""

import sys

from vowpalwabbit import Workspace

action, data, model, argument = sys.argv[1:]
options = (
    ["--oaa", argument, "-b", "24", "-f", model] if action == "train" else ["-t", "-i", model, "-p", argument]
)
Workspace(arg_list=[*options, "-d", data, "--quiet"]).finish()
