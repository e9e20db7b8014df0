"""Raw files on any file system: finding them, unpacking them, and knowing them again."""
