"""The native library, on plain buffers. No framework."""
