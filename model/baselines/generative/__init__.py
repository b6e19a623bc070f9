"""The generative loss of Wang et al. 2020, in torch. docs/method.md says which parts are a reconstruction."""
