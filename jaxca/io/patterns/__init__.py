"""Pattern files: RLE, macrocell, MCell, plaintext, Life 1.05 and 1.06, arrays and images."""
