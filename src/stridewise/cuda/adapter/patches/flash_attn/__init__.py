"""What a program imports as `flash_attn`. Names and parameters are those of that package."""
