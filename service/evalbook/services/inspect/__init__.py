"""Looking into one run: its metrics, their working, its pairs and its plots."""
