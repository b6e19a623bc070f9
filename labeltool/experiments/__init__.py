"""The experiments of Poier et al. 2018, on any labeled project."""
