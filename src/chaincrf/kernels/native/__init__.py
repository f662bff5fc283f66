from chaincrf.kernels.portable import Portable


class NotBuiltError(RuntimeError):
    pass


def default() -> Portable:
    return Portable()
