"""Published methods that the default network is compared with: PreView and the generative loss."""
