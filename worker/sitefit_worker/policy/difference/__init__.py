"""The rule `difference`. `releases` is its entrance."""
