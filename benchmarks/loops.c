/* Plain single-core loops on a square torus whose side is a power of two.
 *
 *     loops life|glauber permutation|replacement SIDE RUNS TIME SEED
 *
 * Starts are Bernoulli(1/2). Prints the final density of each run, one a line. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BETA 0.3 /* the same as in cases.py */

/* Steele, Lea and Flood's SplitMix64. Each output serves as two 32-bit words. */
static inline uint64_t next(uint64_t *counter) {
    uint64_t z = *counter += 0x9E3779B97F4A7C15u;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
    z = (z ^ z >> 27) * 0x94D049BB133111EBu;
    return z ^ z >> 31;
}

typedef struct {
    uint8_t *restrict cells;
    uint32_t side, last;
    uint32_t up_chance[5];
} Torus;

static inline void act(const Torus *t, int glauber, uint32_t site, uint32_t noise) {
    uint32_t x = site & (t->side - 1), row = site - x;
    uint32_t west = (x - 1) & (t->side - 1), east = (x + 1) & (t->side - 1);
    const uint8_t *north = t->cells + ((row - t->side) & t->last);
    const uint8_t *south = t->cells + ((row + t->side) & t->last);
    uint8_t *here = t->cells + row;
    uint32_t live = north[x] + south[x] + here[west] + here[east];
    if (glauber) {
        here[x] = noise < t->up_chance[live];
    } else {
        live += north[west] + north[east] + south[west] + south[east];
        here[x] = (live | here[x]) == 3;
    }
}

static inline void exchange(uint32_t *order, uint32_t top, uint32_t word) {
    uint32_t other = (uint64_t)word * (top + 1) >> 32, site = order[other];
    order[other] = order[top];
    order[top] = site;
}

static inline __attribute__((always_inline)) void
time_unit(const Torus *t, int glauber, uint32_t *restrict order, uint64_t *restrict counter) {
    for (uint32_t done = 0; order && done < t->last; done += 2) {
        uint64_t words = next(counter);
        exchange(order, t->last - done, words);
        exchange(order, t->last - done - 1, words >> 32);
    }
    for (uint32_t event = 0; event < t->last; event += 2) {
        uint64_t picks = order ? 0 : next(counter), noise = glauber ? next(counter) : 0;
        act(t, glauber, order ? order[event] : picks & t->last, noise);
        act(t, glauber, order ? order[event + 1] : picks >> 32 & t->last, noise >> 32);
    }
}

int main(int count, char **arguments) {
    if (count != 7) return 2;
    int glauber = !strcmp(arguments[1], "glauber"), shuffled = !strcmp(arguments[2], "permutation");
    uint32_t side = atoi(arguments[3]), sites = side * side;
    int runs = atoi(arguments[4]), time = atoi(arguments[5]);
    uint64_t seed = atoll(arguments[6]), counter = next(&seed);

    Torus torus = {malloc(sites), side, sites - 1, {0}};
    for (int live = 0; live <= 4; live++)
        torus.up_chance[live] = 0x1p32 / (1 + exp(-2 * BETA * (2 * live - 4)));
    uint32_t *order = malloc(sites * sizeof(uint32_t));
    for (uint32_t site = 0; site < sites; site++) order[site] = site;

    while (runs--) {
        for (uint32_t site = 0; site < sites; site++) torus.cells[site] = next(&counter) >> 63;
        for (int unit = 0; unit < time; unit++) {
            /* Four calls with constant arguments give four loops with no tests inside. */
            if (glauber && shuffled) time_unit(&torus, 1, order, &counter);
            else if (glauber) time_unit(&torus, 1, NULL, &counter);
            else if (shuffled) time_unit(&torus, 0, order, &counter);
            else time_unit(&torus, 0, NULL, &counter);
        }
        uint32_t live = 0;
        for (uint32_t site = 0; site < sites; site++) live += torus.cells[site];
        printf("%.9f\n", (double)live / sites);
    }
}
