"""`hotlap runner`: offers this machine to GitHub as runner scale sets."""
