"""The hand model with its renderer and fitter, the hand detector, and the network with its training."""
