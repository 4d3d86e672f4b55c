"""The parts of a map: its windows, its bands, and the files that go with it."""
