"""How each family of models is fitted: its checks, its choices on the host, and its program."""
