"""Speed and quality against peers. Run each as `python -m benchmarks.NAME`."""
