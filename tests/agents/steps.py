"""Pieces of behaviours, from which random models are put together.

They use only operators, so they run in JAX and in plain Python. Positions in a box are multiples
of 1/4, and no radius is near a distance between two such, so that rounding decides nothing.
"""

#: By who acts: each step, and what a model must have for it.
STEPS = {"agents": [], "patches": [], "globals": []}


def step(*needs, of="agents"):
    def listed(function):
        STEPS[of].append((function, set(needs)))
        return function

    return listed


def note(me, *values):
    """Leave a mark of what was read, so that a wrong answer shows in the state."""
    me.add(seen=sum((2 * n + 1) * (value * 1 % 101) for n, value in enumerate(values)) % 101)


def has_room(world):
    return world.agents().count() < 45


def live(me, world, rng, p):
    me.hatch(when=rng.bernoulli(0.375) & has_room(world), energy=rng.integers(0, 4))
    me.die(when=rng.bernoulli(0.25))


def snap_to_quarters(me, world, rng, p):
    me.move_to((me.position * 4).astype(int) * 0.25)


@step()
def exchange(me, world, rng, p):
    other = me.others().pick(rng)
    won = other.claim(when=rng.bernoulli(p))
    me.set(energy=other.energy, when=won)
    other.set(energy=me.energy, pair=me.pair, when=won)
    me.add(pair=1, when=~won)


@step()
def claim_another_after_losing(me, world, rng, p):
    first, second = world.agents("ant").pick(rng), me.others("bee").pick(rng)
    won = first.claim(when=rng.bernoulli(p))
    note(me, won, second.claim(when=~won), first.identity, second.load)


@step()
def hunt(me, world, rng, p):
    prey = me.others().lowest(("energy", lambda other: other.seen % 3), rng)
    attacks = rng.bernoulli(p / 2)
    prey.die(when=attacks)
    me.add(energy=prey.energy % 3, when=attacks)


@step()
def look_up(me, world, rng, p):
    other = world.agent(me.identity + rng.integers(-3, 4))
    note(me, other.exists, other.identity, other.is_a("bee"), other.flag, other.pair[1])
    other.add(energy=1, when=rng.bernoulli(p))
    other.set(energy=2, when=rng.bernoulli(p / 2))
    me.set(energy=me.seen % 5)


@step()
def survey(me, world, rng, p):
    richer = me.others("ant").where(lambda other: other.energy > me.energy)
    note(me, richer.sum("pair")[0], richer.min("seen", -1), richer.mean("energy", 0) > 2.345)
    note(me, richer.fold(lambda total, other: total + other.flag, me.energy), richer.any())


@step()
def favour(me, world, rng, p):
    rich = me.others().pick(rng, weights="energy")
    # Often all these weights are 0.
    next_born = world.agents().where(lambda other: abs(other.identity - me.identity) < 2)
    rare = next_born.pick(rng, lambda other: (other.seen % 2) * (other.identity % 5) * 0.375)
    note(me, rich.identity, rare.identity, rare.exists, rng.integers(0, 9))


@step()
def use_the_globals(me, world, rng, p):
    world.globals.add(seen=me.energy % 3)
    world.globals.set(last=me.identity, when=rng.bernoulli(p / 2))
    note(me, world.globals.last, (world.time * 4 + 0.001).astype(int))


@step()
def hatch_others(me, world, rng, p):
    me.set(pair=me.pair + 1)
    me.hatch("bee", when=rng.bernoulli(p / 2) & has_room(world))
    me.others().pick(rng).hatch("ant", when=rng.bernoulli(p / 2) & has_room(world), flag=True)


@step("space")
def follow(me, world, rng, p):
    other = world.agent(me.identity + 1)
    me.move_to(other, when=rng.bernoulli(p / 2))
    other.move_to(me, when=rng.bernoulli(p / 2))
    me.hatch(at=other, when=rng.bernoulli(p / 2) & has_room(world))


@step("patches")
def graze(me, world, rng, p):
    there = me.patch.neighbors().pick(rng)
    me.move_to(there)
    eats = there.claim(when=(there.energy > 0) & rng.bernoulli(p))
    there.set(energy=there.energy - 1, when=eats)
    me.patch.add(seen=1)
    note(me, eats, there.agents("bee").count())


@step("patches")
def meet(me, world, rng, p):
    other = me.here().pick(rng)
    other.set(seen=me.identity, when=rng.bernoulli(p))
    best = me.patch.neighbors().highest(lambda patch: patch.agents().count(), rng)
    note(me, me.patch.neighbors().agents("ant").max("seen", 7), other.here().count())
    me.move_to(best, when=rng.bernoulli(p))


@step("patches")
def jump(me, world, rng, p):
    me.move_to(world.patch(rng.integers(-2, 25)), when=rng.bernoulli(p))
    me.hatch(at=world.patches().pick(rng), when=rng.bernoulli(p / 2) & has_room(world))


@step("patches")
def forage(me, world, rng, p):
    me.move_to(me.patch.neighbors().pick(rng, weights="energy"))


@step("grid")
def walk(me, world, rng, p):
    me.move_by(rng.integers(-7, 8), rng.integers(-1, 2))
    near = me.within(rng.integers(-1, 8) * 0.5, "ant")
    other = near.lowest(lambda other: me.distance(other), rng)
    note(me, near.count(), me.offset_to(other)[0], me.patch.at(1, -2).identity, world.size[1])


@step("grid")
def scout(me, world, rng, p):
    best = me.patch.within(rng.integers(0, 6) * 0.5).highest("energy", rng)
    me.move_to(best.position + 1, when=rng.bernoulli(p))
    note(me, best.identity)


@step("box")
def flock(me, world, rng, p):
    near = me.within(rng.integers(0, 9) * 0.5 + 0.01)
    other = near.pick(rng)
    note(me, near.sum("energy"), (me.offset_to(other)[1] * 4).astype(int))
    me.move_by((me.position * 4 + rng.integers(0, 9)) % 7 * 0.25 - 0.75)


@step("box")
def chase(me, world, rng, p):
    prey = me.within(1.51, "bee").lowest(lambda other: me.distance(other), rng)
    prey.die(when=rng.bernoulli(p / 2))
    me.hatch(at=me.position + 1.25, when=rng.bernoulli(p / 2) & has_room(world))
    note(me, prey.within(1.01).count())


@step("links")
def rewire(me, world, rng, p):
    old, new = me.linked().pick(rng), world.agents().pick(rng)
    old.link.cut(when=rng.bernoulli(p / 2))
    me.link_to(new, weight=me.energy)
    old.link_to(me, when=rng.bernoulli(p))
    note(me, me.linked("ant").sum(lambda other: other.link.weight))


@step("links")
def tend_links(me, world, rng, p):
    other = me.linked().highest(lambda other: other.link.weight % 2, rng)
    other.link.add(weight=1)
    other.link.set(weight=me.seen, when=rng.bernoulli(p / 2))
    me.unlink(me.linked().pick(rng), when=rng.bernoulli(p / 2))
    me.hatch(link=rng.bernoulli(0.75), when=rng.bernoulli(p) & has_room(world))


@step("directed")
def reciprocate(me, world, rng, p):
    me.link_to(me.linked(direction="in").pick(rng))
    either = me.linked().pick(rng)
    note(me, me.linked(direction="out").count(), either.link.weight, either.linked().count())


@step("links")
def follow_strong_links(me, world, rng, p):
    other = me.linked().pick(rng, weights=lambda other: other.link.weight)
    note(me, other.identity, other.link.weight)


@step("events")
def plan(me, world, rng, p):
    other = me.others().pick(rng)
    me.schedule(rng.integers(0, 6) * 0.25, when=rng.bernoulli(p))
    me.cancel(when=rng.bernoulli(p / 4))
    other.schedule(0.1, when=rng.bernoulli(p))
    note(me, me.scheduled, me.others().sum("scheduled"))


@step("events")
def rouse(me, world, rng, p):
    me.others().pick(rng).wake(rng.integers(0, 4) * 0.5, when=rng.bernoulli(p))
    world.agent(me.identity - 1).cancel(when=rng.bernoulli(p / 2))
    me.hatch(delay=0.3, when=rng.bernoulli(p / 2) & has_room(world))


@step("events")
def jostle(me, world, rng, p):
    """Many events fall on one moment, and there claim each other."""
    me.schedule(0.5)
    me.others("ant").pick(rng).schedule(1, when=rng.bernoulli(p))
    note(me, me.others().sum("scheduled"))


@step("events")
def recur(me, world, rng, p):
    me.schedule(rng.integers(1, 4) * 0.25)
    me.hatch(delay=0, when=rng.bernoulli(0.25) & has_room(world))
    me.die(when=rng.bernoulli(0.25))


@step("resources")
def queue(me, world, rng, p):
    me.request("desk", when=rng.bernoulli(p))
    me.release("desk", when=rng.bernoulli(p))
    note(me, me.holds("desk"), me.waits("desk"), world.waiting("desk"))


@step("resources")
def send_to_queue(me, world, rng, p):
    other = me.others().pick(rng)
    other.request("room", when=rng.bernoulli(p))
    me.release("room", when=me.holds("room"))
    note(me, other.waits("room"), world.holding("room"))


@step(of="patches")
def grow(me, world, rng, p):
    me.set(energy=(me.energy + me.seen + rng.bernoulli(p)) % 4)


@step(of="patches")
def spread(me, world, rng, p):
    other = me.neighbors().pick(rng)
    other.set(energy=me.energy, when=other.claim(when=rng.bernoulli(p)))
    note(me, me.neighbors().sum("energy"))


@step(of="patches")
def flood(me, world, rng, p):
    me.agents().pick(rng).die(when=rng.bernoulli(p / 2))
    me.hatch("bee", when=rng.bernoulli(p / 2) & has_room(world), load=me.identity)


@step(of="globals")
def tax(me, world, rng, p):
    richest = world.agents().highest("energy", rng)
    richest.set(energy=0)
    me.set(last=richest.identity)
    note(world.globals, world.agents("bee").count())


@step("space", of="globals")
def immigrate(me, world, rng, p):
    me.hatch("ant", at=world.agents().pick(rng), energy=me.seen % 4)


@step()
def copy(me, world, rng, p):
    """It is quick to compile, and its result depends on the order."""
    me.set(energy=(world.agents().pick(rng).energy + me.identity) % 5)
