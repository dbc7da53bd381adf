"""The thesis's agent: a shallow policy network, trained by REINFORCE."""
