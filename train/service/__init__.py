"""The rollout service: scheduler, workers, gateway and the store's only writer, in a process with no trainer."""
