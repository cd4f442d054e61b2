"""Small seeded forms of many architectures, exported as their users export them."""
