"""Other tools and services. Each folder is the only one that imports its library."""
