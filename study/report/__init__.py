"""The report: its tables, its charts and the page that holds them."""
