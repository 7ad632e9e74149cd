"""Logging from other libraries: scikit-learn, Spark, and the backtests of forecasting libraries."""
