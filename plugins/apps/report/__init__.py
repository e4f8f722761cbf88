"""`runner report`: from run folders to figures, tables and one page."""
