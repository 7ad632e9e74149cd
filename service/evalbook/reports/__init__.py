"""Results put into words: sentences, the steps of the working, and Markdown."""
