"""The schemas that results are dumped through, one file for each file of `domain`."""
