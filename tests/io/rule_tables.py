"""Random transition tables, and what they mean, found by trying every reading of each line."""

import itertools

import numpy as np

COMPASS = {"N": (-1, 0), "E": (0, 1), "S": (1, 0), "W": (0, -1)}
COMPASS |= {"NE": (-1, 1), "SE": (1, 1), "SW": (1, -1), "NW": (-1, -1)}
DIRECTIONS = {
    "vonNeumann": "N E S W",
    "Moore": "N NE E SE S SW W NW",
    "hexagonal": "N E SE S W NW",
    "oneDimensional": "W E",
}


def quarter_turn(y, x):
    return x, -y


def eighth_turn(y, x):
    return int(np.sign(y + x)), int(np.sign(x - y))


def sixth_turn(y, x):
    return x, x - y


def mirror(y, x):
    return y, -x


#: The motions that generate each symmetry.
MOTIONS = {
    "none": [],
    "reflect": [mirror],
    "reflect_horizontal": [mirror],
    "rotate2": [lambda y, x: (-y, -x)],
    "rotate3": [lambda y, x: sixth_turn(*sixth_turn(y, x))],
    "rotate4": [quarter_turn],
    "rotate4reflect": [quarter_turn, mirror],
    "rotate6": [sixth_turn],
    "rotate6reflect": [sixth_turn, lambda y, x: (x, y)],
    "rotate8": [eighth_turn],
    "rotate8reflect": [eighth_turn, mirror],
}
SQUARE = ["none", "permute", "reflect_horizontal", "rotate4", "rotate4reflect"]
KINDS = [
    *(("vonNeumann", name) for name in SQUARE),
    *(("Moore", name) for name in [*SQUARE, "rotate8", "rotate8reflect"]),
    *(("hexagonal", name) for name in ["none", "permute", "rotate2", "rotate3", "rotate6"]),
    ("hexagonal", "rotate6reflect"),
    *(("oneDimensional", name) for name in ["none", "permute", "reflect"]),
]


class RandomTable:
    def __init__(self, neighborhood, symmetry, rng, states=3, length=6):
        self.neighborhood, self.symmetry, self.states = neighborhood, symmetry, states
        self.offsets = tuple(COMPASS[name] for name in DIRECTIONS[neighborhood].split())
        self.variables = {
            name: rng.sample(range(states), rng.randint(2, states)) for name in "baCdefghi"
        }
        self.lines = []
        for _ in range(length):
            pool = [*self.variables, "a", "b", *range(states)]
            inputs = rng.sample(pool, len(self.offsets) + 1)
            self.lines.append([*inputs, rng.choice([*inputs, *range(states)])])
        self._images = [self.offsets]
        for image in self._images:
            moved = (tuple(move(*o) for o in image) for move in MOTIONS.get(symmetry, []))
            self._images += [other for other in moved if other not in self._images]

    @property
    def text(self):
        head = f"@RULE Random\n@TABLE\nn_states:{self.states}\n"
        head += f"neighborhood:{self.neighborhood}\nsymmetries:{self.symmetry}\n"
        for name, values in self.variables.items():
            head += f"var {name}={{{','.join(map(str, values))}}}\n"
        return head + "".join(",".join(map(str, line)) + "\n" for line in self.lines)

    def next_state(self, seen):
        """`seen` has the state at each offset."""
        if self.symmetry == "permute":
            views = set(itertools.permutations(seen[offset] for offset in self.offsets))
        else:
            views = {tuple(seen[offset] for offset in image) for image in self._images}
        for *inputs, output in self.lines:
            fits = [self._values(inputs, (seen[0, 0], *view)) for view in views]
            if fits := [values for values in fits if values is not None]:
                bound = [name for name in self.variables if [*inputs, output].count(name) > 1]
                first = min(
                    fits,
                    key=lambda values: [
                        self.variables[name].index(values[name]) for name in sorted(bound)[::-1]
                    ],
                )
                return first.get(output, output)
        return seen[0, 0]

    def _values(self, inputs, states):
        values = {}
        for entry, state in zip(inputs, states, strict=True):
            allowed = self.variables.get(entry, [entry])
            if state not in allowed or values.setdefault(entry, state) != state:
                return None
        return values

    def plain_rule(self, space, state, place):
        offsets = [(0, 0), *self.offsets]
        return self.next_state({o: space.value(state, space.step(place, o)) for o in offsets})


def looked_up(tree, seen):
    entry = 0
    for offset in tree.offsets:
        entry = tree.nodes[entry, seen[(0, *offset)[-2:]]]
    return entry
