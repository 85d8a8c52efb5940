"""MAP estimates for any inverse problem (thesis 4.2)."""
