"""The run: config, command line, trainer, scheduler, engines and evaluation."""
