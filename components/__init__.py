"""Kubeflow components, the training pipeline and its runners."""
