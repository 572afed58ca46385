"""Five schedules written with public names only, as in a user's file."""

from fractions import Fraction

import numpy as np

from jaxca import schedules


class Spiral(schedules.Schedule):
    """The sites act one at a time, clockwise from the top left corner to the centre."""

    def event_process(self, space):
        left, order = np.arange(space.size).reshape(space.shape), []
        while left.size:
            order.extend(left[0])
            left = np.rot90(left[1:])
        return schedules.in_order_of(space, np.argsort(order))


class Weighted(schedules.Schedule):
    """Sites are drawn with replacement, in proportion to their numbers counted from one."""

    def event_process(self, space):
        return schedules.independent_draws(space, np.arange(space.size) + 1)


class Alternating(schedules.Schedule):
    """The first third of the sites and the rest take turns going first."""

    def event_process(self, space):
        rest = np.arange(space.size) >= space.size // 3
        return schedules.in_order_of(space, lambda step, rng: (rest + step) % 2, period=2)


class RandomGroups(schedules.Schedule):
    """In each step the sites are dealt into groups of k, which act one after another."""

    k: int

    def event_process(self, space):
        return schedules.in_order_of(space, lambda step, rng: rng.permutation(space.size) // self.k)


class DrawnGroups(schedules.Schedule):
    """Each step draws k distinct sites, which act together while the others wait."""

    k: int

    def event_process(self, space):
        return schedules.random_group(space, self.k)

    def step_length(self, space):
        return Fraction(self.k, space.size)


pairs = RandomGroups(2)
