"""The methods that predict a pose from a detected hand, behind one interface."""
