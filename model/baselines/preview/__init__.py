"""PreView (Poier et al. 2018), which predicts a second view and the joints from one depth image."""
