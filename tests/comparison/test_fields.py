import numpy as np

import jaxca


def test_a_result_that_lies_in_a_field_is_judged_by_default():
    @jaxca.local_rule(states=1, fields={"opinion": 0.0})
    def copying(cell, neighbors):
        return cell.replace(opinion=neighbors.sum("opinion") / neighbors.degree)

    model = jaxca.Model(copying, jaxca.Graph([(0, 1)]), {"opinion": np.array([1.0, 0.0])})
    # Whoever acts first copies the other, so the two sweeps end at 0 and at 1.
    study = jaxca.compare(model, ["fixed-sweep", "reverse-sweep"], time=2, seed=0)
    assert study.verdict == "undecided"
    assert "mean_opinion" in study.reason
