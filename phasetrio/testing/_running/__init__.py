"""One trio run in which every choice is a director's."""
