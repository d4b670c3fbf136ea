"""The training loop, device tuning and cohort planning. Nothing here imports Ray."""
