"""Taking what callers ask for, and answering them."""
