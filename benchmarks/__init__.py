"""Speed and learning measurements. Run each as a module, from the repository root."""
