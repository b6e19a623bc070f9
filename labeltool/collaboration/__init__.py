"""Several annotators on one project: frame assignment, project subsets, merging and conflicts."""
