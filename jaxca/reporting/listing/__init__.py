"""Objects and the functions of users, written out as Python source."""
