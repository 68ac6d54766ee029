"""`python -m taskbell_client`: the command line."""

from taskbell_client.cli.main import main

if __name__ == "__main__":
    main()
