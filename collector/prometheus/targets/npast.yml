# Servers to scrape. Add others here, or in a file of their own whose name starts with npast.
- targets: ["npast:8000"]
