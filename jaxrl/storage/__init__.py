"""The saved formats, as plain data. Nothing here knows the classes that hold that data in memory."""
