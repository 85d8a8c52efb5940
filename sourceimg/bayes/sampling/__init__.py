"""Markov chains for any inverse problem, and their summaries (thesis 4.1, 4.3)."""
