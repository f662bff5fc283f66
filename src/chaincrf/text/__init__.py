"""Raw text: its tokens, their sub-word pieces, and windows over those. No framework."""
