"""`--warm`: keeps what slow steps did as layers, and starts later jobs from them."""
