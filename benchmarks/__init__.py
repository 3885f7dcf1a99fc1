"""Speed and accuracy, each beside its baseline in one run. `python -m benchmarks [TOPIC...]`."""
