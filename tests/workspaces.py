"""For tests that call a domain step directly."""


def parts_of(workspace):
    """A workspace's storage and settings, as such a step takes them."""
    return workspace.storage, workspace.config
