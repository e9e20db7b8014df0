"""Trains FM by FTRL-Proximal: on a data set, or with the learner that advances over each new partition."""
