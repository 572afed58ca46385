import pandas as pd
import pytest

import jaxca
from jaxca.calibration import data as observed
from jaxca.io.log_file import read_log

MODEL = jaxca.Model(jaxca.rules.Contact(2.0), jaxca.Grid(8), 1)


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("time,site,state\n0.5,3,0\n1,4,0\n1,3,1\n", [0.5, 1, 1]),
        ("Events by site and day\nday site state\n0.5 3 0\n1 4 0\n1 3 1\n", [0.5, 1, 1]),
        ("Site;New state;Step\n3;0;1\n4;0;1\n3;1;2\n", [1, 1, 2]),
        ("date,site,state\n2020-02-28,3,0\n2020-02-29,4,0\n2020-03-02,3,1\n", [0, 1, 3]),
        ("site,state\n3,0\n4,0\n3,1\n", None),
        # These steps number the events and the sweeps, and are not the times at which they end.
        ("step,site,state\n1,3,0\n2,4,0\n3,3,1\n", None),
        ("step,site,state\n0,3,0\n0,4,0\n1,3,1\n", None),
    ],
)
def test_a_log_reads_alike_for_the_audit_and_for_a_fit(tmp_path, text, times):
    path = tmp_path / "log.csv"
    path.write_text(text)
    for log in (read_log(path, MODEL), observed.read(path, MODEL, None)):
        assert (log.site.tolist(), log.after.tolist()) == ([3, 4, 3], [0, 0, 1])
        assert (log.time if times is None else log.time.tolist()) == times


def test_a_frame_has_the_same_headings_as_a_file():
    frame = pd.DataFrame({"When": [0.5, 2], "Site": [3, 4], "New state": [0, 0]})
    assert observed.read(frame, MODEL, {"when": "time"}).time.tolist() == [0.5, 2]
    assert read_log(frame, MODEL).site.tolist() == [3, 4]
