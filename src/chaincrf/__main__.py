"""`python -m chaincrf`, which is also the form that `torchrun -m` takes."""

from chaincrf.cli import main

main()
