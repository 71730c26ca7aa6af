@python -m pytest %*
