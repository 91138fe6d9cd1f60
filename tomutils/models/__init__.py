"""Load and tune models, put questions to them locally or at an endpoint, and read the replies."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
