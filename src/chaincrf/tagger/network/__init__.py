"""The model in torch: its encoders and heads, the device that it runs on, and saving it."""
