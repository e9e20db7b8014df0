"""The steps from stored rows to a compiled model. Kubeflow runs them, and so do experiments."""
