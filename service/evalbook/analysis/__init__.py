"""Answers from columns of pairs, with no database: selecting, slicing, aligning and testing."""
