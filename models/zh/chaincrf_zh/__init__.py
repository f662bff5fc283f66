"""Holds the folder `model`, which chaincrf finds by the name `zh`."""
