"""The agents' only way to the model: chat requests in, token ids to the engine, and every delivered turn recorded."""
