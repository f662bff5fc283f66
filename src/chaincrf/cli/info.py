"""`chaincrf info`"""


def command() -> None:
    """Print versions, back ends, instruction set and threads."""
    from chaincrf.torch.report import describe

    for name, value in describe().items():
        print(f"{name + ':':17}{value}")
