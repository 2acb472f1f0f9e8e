"""`python -m rtkernels` is the `rtk` command."""

from rtkernels._command import main

main()
