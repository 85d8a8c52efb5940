"""A content-addressed step cache, its scheduler and its workers; independent of the steps."""
