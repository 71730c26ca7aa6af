"""Many runs: searching, shrinking, and what is reported."""
