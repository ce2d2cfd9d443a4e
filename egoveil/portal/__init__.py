"""The web portal: accounts, review and progress."""
