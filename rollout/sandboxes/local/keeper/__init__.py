"""The processes that hold sandboxes, outside their owner so that they can clean up after it.

    owner --> spawner --fork--> keeper (one a sandbox) --fork, confine, exec--> programs

The spawner loads this package by itself, as `keeper`, into a bare interpreter that is cheap to fork. So imports
here are relative or from the standard library, and never lazy: a confined keeper cannot see the modules.
"""
