"""FM by FTRL-Proximal: its kernel, and the learner that advances over each new partition."""
