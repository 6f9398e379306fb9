"""What every report shares: its text, its page and its plots."""
