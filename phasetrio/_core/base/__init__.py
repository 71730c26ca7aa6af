"""What every part needs: errors, time, and the state that the parts of a loop share."""
