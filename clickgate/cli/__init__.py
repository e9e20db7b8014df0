"""The command line. Each command parses, calls one workflow and shows its result.

A command imports its workflow when it runs, so that `--help` stays quick.
"""
