"""The report that every run writes: one offline HTML file."""
