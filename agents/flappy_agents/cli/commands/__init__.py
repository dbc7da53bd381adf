"""A module for each command, with `add_arguments(parser)` and `run_command(arguments)`.

A command that defines `EXCLUDED_SETTINGS` also gets a flag for each setting of a config.
"""
