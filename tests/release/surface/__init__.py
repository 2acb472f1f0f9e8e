"""What a release offers its users, as JSON, and the rules for what may change in it.

Each module has `describe`, which reads the installed package, and `breaks(recorded, today)`, which gives a sentence for
every difference that is not an addition.
"""
