"""The hand model: capsules on a kinematic skeleton. Only `kinematics_torch` imports torch."""
