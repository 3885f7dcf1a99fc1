"""The conformance suite: portable cases in `v1`, and what runs them against any implementation."""
