"""Reading the forests of other libraries, without importing those libraries."""
