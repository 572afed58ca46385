"""The random streams as docs/reproducibility.md defines them, in Python integers."""

MASK = 2**32 - 1


def threefry(key, counter, rounds):
    schedule = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    a, b = (counter[0] + key[0]) & MASK, (counter[1] + key[1]) & MASK
    for r in range(rounds):
        turn = [13, 15, 26, 6, 17, 29, 16, 24][r % 8]
        a = (a + b) & MASK
        b = ((b << turn | b >> 32 - turn) & MASK) ^ a
        if r % 4 == 3:
            n = r // 4 + 1
            a, b = (a + schedule[n % 3]) & MASK, (b + schedule[(n + 1) % 3] + n) & MASK
    return a, b


class Streams:
    """Streams 0-1 are the start's, 2-5 the order's and 6-7 the rule's."""

    def __init__(self, seed, realization):
        root = divmod(seed, 2**32)
        self.keys = [threefry(threefry(root, (s, realization), 20), (0, 0), 20) for s in range(8)]

    def word(self, stream, step, index):
        return threefry(self.keys[stream], (index // 2, step), 13)[index % 2]

    def long_word(self, stream, step, index):
        return self.word(stream, step, index) << 32 | self.word(stream + 1, step, index)
