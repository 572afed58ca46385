"""Does a result depend on the update order?"""
