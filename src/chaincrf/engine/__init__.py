"""The interface to the native library, and the checks that all frameworks share."""
