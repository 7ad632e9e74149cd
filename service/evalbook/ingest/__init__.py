"""Turns an uploaded table into checked pairs: finds the columns' roles, checks values, and cuts chunks."""
