"""Splits raw text into sentences, tokens and windows of sub-word pieces. Imports no framework."""
