"""Places where model-written code runs. Their Protocols are in `rewards.sandbox`, since graders need them too."""
